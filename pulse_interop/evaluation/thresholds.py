"""What acting on a risk at a threshold would do: to each prediction, and as an hourly alarm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import numpy.typing as npt

from pulse_interop.evaluation.metrics import Estimates, Scored, Scores
from pulse_interop.evaluation.resampling import Resamples
from pulse_interop.schemas.cut import changes
from pulse_interop.tasks.times import MAX_HOURS
from pulse_interop.training.metrics import Array, count_distinct

Mask = npt.NDArray[np.bool_]

USUAL_THRESHOLDS: Final = (0.02, 0.05, 0.1, 0.2, 0.5)
USUAL_SILENCE: Final = 6.0


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    # Stays with a risk at or over the threshold, and stays with one under it.
    flagged_stays: int
    unflagged_stays: int
    scores: Scores
    # Only for predictions throughout the stay.
    alarms: Scores | None

    def to_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {**self.scores.values, "intervals": self.scores.intervals}
        if self.alarms:
            found["alarms"] = {**self.alarms.values, "intervals": self.alarms.intervals}
        return found


@np.errstate(divide="ignore", invalid="ignore")
def operating_points(
    scored: Scored,
    thresholds: Sequence[float],
    silence: float | None = None,
    onsets: Array | None = None,
) -> list[OperatingPoint]:
    """Judge a binary task at each threshold. With `silence`, in hours, judge its alarms too.

    `onsets` has, for each prediction whose label is 1, the hour at which its event began.
    """
    counts, resamples, points = scored.counts(), Resamples(scored.patients), []
    for threshold in thresholds:
        flagged = scored.risks[:, 0] >= threshold
        scores = counts.of(_accuracy(flagged, scored.truth[:, 0] == 1, resamples))
        alarms = None
        if silence is not None:
            alarms = counts.of(_alarms(scored, raised(scored, flagged, silence), onsets, resamples))
        over, under = (count_distinct(scored.stays[rows]) for rows in (flagged, ~flagged))
        points.append(OperatingPoint(threshold, over, under, scores, alarms))
    return points


def raised(scored: Scored, flagged: Mask, silence: float) -> Mask:
    """Mark the flagged predictions that come `silence` hours or more after the last alarm."""
    rows = np.flatnonzero(flagged)
    stays = scored.stays[rows]
    # The stays are laid end to end on one clock.
    clock = stays * 4.0 * MAX_HOURS + scored.hours[rows]
    following = np.maximum(np.searchsorted(clock, clock + silence), np.arange(len(rows)) + 1)
    is_last = np.append(stays, -1)[following] != stays
    alarms = np.zeros(len(flagged), dtype=bool)
    # Each round raises the next alarm of every stay.
    current = np.flatnonzero(changes(stays))
    while len(current):
        alarms[rows[current]] = True
        current = following[current[~is_last[current]]]
    return alarms


def _accuracy(flagged: Mask, happened: Mask, resamples: Resamples) -> Estimates:
    cleared, missed, false, found = resamples.counts(2 * flagged + happened, 4).T
    return {
        "flagged": (found + false) / (cleared + missed + false + found),
        "sensitivity": found / (found + missed),
        "specificity": cleared / (cleared + false),
        "positive_predictive_value": found / (found + false),
        "negative_predictive_value": cleared / (cleared + missed),
    }


def _alarms(scored: Scored, alarms: Mask, onsets: Array | None, resamples: Resamples) -> Estimates:
    """An event is a run of successive predictions whose label is 1, which lead up to it."""
    happened, hours = scored.truth[:, 0] == 1, scored.hours
    waits = np.where(changes(scored.stays), np.inf, np.diff(hours, prepend=0))
    step = np.median(waits[np.isfinite(waits)]) if np.isfinite(waits).any() else 1
    begins = happened & (changes(happened) | (waits > step))
    # Each row's event, as the row at which its run begins.
    event = np.maximum.accumulate(np.where(begins, np.arange(len(hours)), 0))
    leads = np.full(len(hours), np.nan) if onsets is None else onsets[event] - hours

    in_time = np.flatnonzero(alarms & happened & ~(leads < 0))
    catches = np.zeros(len(hours), dtype=bool)
    catches[in_time[changes(event[in_time])]] = True
    alarms_R = resamples.total(alarms)
    return {
        "events": resamples.total(begins),
        "events_caught": resamples.total(catches) / resamples.total(begins),
        "median_lead_hours": _median(np.where(catches, leads, np.nan), resamples),
        "alarms_per_patient_day": alarms_R / (resamples.total() * step / 24),
        "alarms_right": resamples.total(alarms & happened) / alarms_R,
    }


def _median(hours: Array, resamples: Resamples) -> Array:
    """Return the median, in whole hours, of those that are not NaN."""
    known = ~np.isnan(hours)
    levels = np.append(np.unique(np.rint(hours[known])), np.nan)
    level = np.searchsorted(levels, np.rint(hours))
    running_RK = resamples.counts(level, len(levels), known.astype(float)).cumsum(1)
    half_R1 = running_RK[:, -1:] / 2
    middles = [levels[passed.argmax(1)] for passed in (running_RK >= half_R1, running_RK > half_R1)]
    return np.where(half_R1[:, 0] > 0, np.mean(middles, axis=0), np.nan)
