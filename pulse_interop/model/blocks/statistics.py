"""What a token says of a run of one variable's scores. Each statistic is on the scores' scale."""

from typing import Final

import numpy as np
import numpy.typing as npt

from pulse_interop.model.readings import Readings, runs
from pulse_interop.model.stays import Floats, Integers

Statistics = npt.NDArray[np.float32]

SCORE_LIMIT: Final = 2.9
RECENT_HOURS: Final = 8
PERIOD_HOURS: Final = 12
# The mean of each period before the prediction. The last reaches back to the stay's start.
PERIODS: Final = ("last_period", "second_last_period", "third_last_period", "earlier_periods")
TIMING: Final = ("hours_since_last", "hour_of_first", "count_in_last_period")
# A model reads the first so many, so a new one goes at the end.
STATISTICS: Final = (
    *("mean", "minimum", "maximum", "first", "last", "recent", "count"),
    *("deviation", "change", *PERIODS, *TIMING),
)
OF_VALUES: Final = ~np.isin(STATISTICS, ("count", *TIMING))
OF_TIMES: Final = np.isin(STATISTICS, (*PERIODS, *TIMING))


def statistics(scores: Readings, firsts: Integers, lengths: Integers, hours: Floats) -> Statistics:
    """Return the STATISTICS of each run at its stay's hour; NaN where one has no values."""
    run = np.repeat(np.arange(len(firsts)), lengths)
    ago = np.maximum(hours[scores.stay] - scores.hour, 0)
    period = np.minimum(ago / PERIOD_HOURS, len(PERIODS) - 1).astype(np.int64)
    recent_count = np.bincount(run[period == 0], minlength=len(firsts))

    table = np.full((len(firsts), len(STATISTICS)), np.nan, dtype=np.float32)
    table[:, ~OF_VALUES] = np.column_stack(
        [
            _logarithmic(lengths, 48),
            _logarithmic(ago[firsts + lengths - 1] + 1, 49),
            _logarithmic(np.maximum(scores.hour[firsts], 0) + 1, 49),
            _logarithmic(recent_count + 1, PERIOD_HOURS + 1),
        ]
    )
    valued = ~np.isnan(scores.value)
    starts, counts = runs(run[valued])
    table[np.ix_(run[valued][starts], OF_VALUES)] = _of_values(
        scores.value[valued], scores.hour[valued], period[valued], starts, counts
    )
    return table


def summaries(scores: Readings, hours: Floats, variables: int) -> Statistics:
    """Return each stay's STATISTICS of the first `variables`; NaN where one is absent."""
    scores = scores[: np.searchsorted(scores.variable, variables)]
    firsts, lengths = scores.runs()
    table = np.full((len(hours), variables, len(STATISTICS)), np.nan, dtype=np.float32)
    table[scores.stay[firsts], scores.variable[firsts]] = statistics(scores, firsts, lengths, hours)
    return table


def _of_values(
    values: Floats, hours: Integers, period: Integers, starts: Integers, counts: Integers
) -> Floats:
    lasts = starts + counts - 1
    mean = np.add.reduceat(values, starts) / counts
    recency = np.exp((hours - np.repeat(hours[lasts], counts)) / RECENT_HOURS)
    variance = np.add.reduceat(np.square(values - np.repeat(mean, counts)), starts) / counts

    cells = len(starts) * len(PERIODS)
    cell = np.repeat(np.arange(0, cells, len(PERIODS)), counts) + period
    with np.errstate(invalid="ignore"):
        period_means = np.bincount(cell, values, cells) / np.bincount(cell, minlength=cells)
    return np.column_stack(
        [
            mean,
            np.minimum.reduceat(values, starts),
            np.maximum.reduceat(values, starts),
            values[starts],
            values[lasts],
            np.add.reduceat(values * recency, starts) / np.add.reduceat(recency, starts),
            # Within one stay, scores seldom deviate by more than 1.5.
            4 * np.sqrt(variance) - SCORE_LIMIT,
            values[lasts] - values[starts],
            period_means.reshape(-1, len(PERIODS)),
        ]
    )


def _logarithmic(amounts: Integers | Floats, most: int) -> Floats:
    """Spread the amounts from 1 to `most` over the scores' range."""
    spread: Floats = SCORE_LIMIT * (2 * np.log(amounts) / np.log(most) - 1)
    return spread
