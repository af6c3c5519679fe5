"""What the network reads: trailing statistics of each variable's normal scores.

Every statistic fades, and none reaches back further than 128 readings, so that day 20 of a stay
looks to the network like day 2.
"""

from typing import Any, Final

import numpy as np
import numpy.typing as npt

from pulse_interop.model.hourly.history import NONE, History
from pulse_interop.model.hourly.scores import scored
from pulse_interop.model.stays import Floats, Integers
from pulse_interop.model.vocabulary import Vocabulary

Statistics = npt.NDArray[np.float32]

# A reading's weight in each mean falls by a factor of e in so many hours. The deviation and the
# count fade as the medium mean does.
SHORT_HOURS, MEDIUM_HOURS, LONG_HOURS = MEAN_HOURS = 3, 12, 48
# The recent extremes, and the others, move back by so many normal scores an hour.
EXTREME_FADES: Final = (0.1, 0.015)
DOUBLINGS: Final = 7
# The hours since the last reading of a variable that has none.
NEVER: Final = 1e6

STATISTICS: Final = (
    *("last", "short_mean", "medium_mean", "long_mean"),
    *("recent_maximum", "maximum", "recent_minimum", "minimum"),
    *("deviation", "count", "hours_since_last"),
)
LAST, MEDIUM_MEAN, LONG_MEAN, MAXIMUM, MINIMUM = 0, 2, 3, 5, 7
DEVIATION, COUNT, HOURS_SINCE = 8, 9, 10
MEANS, MAXIMA, MINIMA, LEVELS = slice(1, 4), slice(4, 6), slice(6, 8), slice(0, 8)


def statistics(history: History, hours: Floats, vocabulary: Vocabulary) -> Statistics:
    """Return an array of predictions by STATISTICS by variables. An unknown score is 0."""
    readings = scored(history.readings, vocabulary)
    newest = np.ascontiguousarray(history.newest)
    found = np.empty((len(hours), len(STATISTICS), newest.shape[1]), dtype=np.float32)
    for place, row in enumerate(_up_to_each(readings.value, readings.hour, history.previous)):
        found[:, place] = _at(row, newest)
    since = hours[:, None] - _at(np.append(readings.hour, -NEVER), newest)
    found[:, HOURS_SINCE] = since.clip(0, NEVER)
    found[:, COUNT] *= _faded(found[:, HOURS_SINCE] / MEDIUM_HOURS)
    return found


def followed_by(before: Statistics, score: Floats, hours: Floats) -> Statistics:
    """Return about what each row of STATISTICS becomes if `score` now holds for some `hours`."""
    after, score_column = before.copy(), score[:, None]
    is_first = before[:, HOURS_SINCE] == NEVER
    elapsed = (before[:, HOURS_SINCE] + hours)[:, None]
    share = 1 - np.exp(-elapsed / MEAN_HOURS)
    medium_share, step = share[:, 1], score - before[:, MEDIUM_MEAN]
    variance = (1 - medium_share) * (before[:, DEVIATION] ** 2 + medium_share * step**2)
    after[:, MEANS] += share * (score_column - before[:, MEANS])
    after[:, MAXIMA] = np.maximum(before[:, MAXIMA] - elapsed * EXTREME_FADES, score_column)
    after[:, MINIMA] = np.minimum(before[:, MINIMA] + elapsed * EXTREME_FADES, score_column)
    after[is_first, LEVELS] = score_column[is_first]
    after[:, LAST], after[:, DEVIATION], after[:, HOURS_SINCE] = score, np.sqrt(variance), 0
    after[:, COUNT] += 1
    return after


def _up_to_each(score: Floats, hour: Integers, previous: Integers) -> Statistics:
    """Return the statistics as of each reading, and in a last column those of no reading.

    Each round joins a reading's summary to the one that ends where its own begins, which doubles
    the number of readings that it covers.
    """
    last = np.append(score, np.nan).astype(np.float32)
    time = np.append(hour, -NEVER).astype(np.float32)
    previous = np.append(previous, NONE)
    value = np.nan_to_num(last)
    weights = [(~np.isnan(last)).astype(np.float32) for _ in MEAN_HOURS]
    totals = [value.copy() for _ in MEAN_HOURS]
    squares, count = value**2, (time != -NEVER).astype(np.float32)
    fading = {hours: pair for hours, *pair in zip(MEAN_HOURS, weights, totals, strict=True)}
    fading[MEDIUM_HOURS] += [squares, count]
    # A minimum is kept as the maximum of the negated scores.
    peaks = [(sign, fade, sign * last) for sign in (1, -1) for fade in EXTREME_FADES]

    for _ in range(DOUBLINGS):
        if previous.max() == NONE:
            break
        gap = time - _at(time, previous)
        for hours, sums in fading.items():
            remaining = _faded(gap / hours)
            for running in sums:
                running += remaining * _at(running, previous)
        for _, fade, peak in peaks:
            np.fmax(peak, _at(peak, previous) - fade * gap, out=peak)
        unknown = np.flatnonzero(np.isnan(last))
        last[unknown] = last[previous[unknown]]
        previous = previous[previous]

    with np.errstate(invalid="ignore"):
        means = [total / weight for total, weight in zip(totals, weights, strict=True)]
        variance = squares / weights[1] - means[1] ** 2
    # The plain root would magnify the rounding errors of a steady series.
    deviation = np.sqrt(np.maximum(variance, 0) + 0.01) - 0.1
    table = np.stack([last, *means, *(sign * peak for sign, _, peak in peaks), deviation, count])
    table[np.isnan(table)] = 0
    return table


def _at(values: npt.NDArray[Any], places: Integers) -> npt.NDArray[Any]:
    """Return `values[places]`, in about half the time, since no bounds are checked."""
    return values.take(places, mode="wrap")


def _faded(amount: npt.NDArray[np.floating[Any]]) -> Statistics:
    """Return exp(-amount), held above the subnormal numbers, on which a processor is slow."""
    faded: Statistics = np.exp(-np.minimum(amount, 30))
    return faded
