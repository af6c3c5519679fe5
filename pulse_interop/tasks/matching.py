"""When the conditions of the task language hold, in one shard's records."""

import operator
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

from pulse_interop.tasks.conditions import Condition, Course
from pulse_interop.tasks.definitions import Score, TaskFile
from pulse_interop.tasks.derived import DERIVED
from pulse_interop.tasks.hours import Floats, Rows
from pulse_interop.tasks.records import Records, is_treatment
from pulse_interop.tasks.timeline import (
    FOREVER,
    NEVER,
    Series,
    Spells,
    Times,
    admissions,
    how_many_hold,
    in_seconds,
)
from pulse_interop.tasks.times import DAY, Mask

# A unit's conversion must not move a value across a threshold that it lies on.
DECIMALS: Final = 6
_COMPARISONS: Final = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
# A condition's `holds` and `mean_of`, in hours, where it gives none.
_USUAL_HOLDS: Final = 24
_USUAL_MEAN_OF: Final = 24


@dataclass(frozen=True)
class Windows:
    """The times after each `start`, up to and including its `end`."""

    start: Times
    end: Times
    # Whether the stay's record lasts through the window.
    whole: Mask


@dataclass(frozen=True)
class Matcher:
    records: Records
    # It defines the groups and scores.
    file: TaskFile
    # The stays that are asked about, as rows of the stay table.
    stays: Rows
    _series: dict[tuple[str, bool, int], Series] = field(default_factory=dict)

    def first_met(self, condition: Condition, windows: Windows) -> Times:
        """Return by when a condition is met, counting from each window's start. It may be later.

        The parts of `all` need not hold at the same time, and a measurement counts when taken.
        """
        if condition.is_plain_combination:
            parts = [self.first_met(part, windows) for part in condition.parts]
            return np.asarray(np.min(parts, axis=0) if condition.any else np.max(parts, axis=0))
        if condition.is_urine_of_window:
            volume = self.series("urine").total(windows.start, windows.end)
            daily = volume * DAY / np.maximum(windows.end - windows.start, 1)
            met = windows.whole & ~np.isnan(daily) & _within_limits(daily, condition)
            return np.where(met, windows.end, NEVER)
        return self.spells(condition, held=False).first_from(windows.start + 1)

    def spells(self, condition: Condition, *, held: bool = True) -> Spells:
        """Return the times at which a condition holds, with all its parts at once.

        With `held`, a measurement stands until the next one. Otherwise it is a moment.
        """
        if condition.variable is None:
            parts = [self.spells(part) for part in condition.parts]
            spells = Spells.union(parts) if condition.any else Spells.intersection(parts)
        else:
            members = self.file.members(condition.variable)
            spells = Spells.union([self._meeting(name, condition, held) for name in members])
        if duration := condition.duration:
            past = duration.of or duration.minutes
            spells = spells.filling(60 * duration.minutes, 60 * past)
        if condition.course:
            spells = self._courses(spells, condition.course)
        if condition.none_in_previous:
            spells = spells.episodes(in_seconds(condition.none_in_previous)).beginnings()
        if condition.in_previous or condition.in_next:
            spells = spells.extended(
                earlier=in_seconds(condition.in_next), later=in_seconds(condition.in_previous)
            )
        return spells

    def series(self, name: str, *, orders: bool = False, over: int = 0) -> Series:
        """Return a recorded variable, a derived one or a score."""
        key = (name, orders, over if name in DERIVED else 0)
        if key not in self._series:
            if name in self.file.scores:
                self._series[key] = self._score(self.file.scores[name])
            elif name in DERIVED:
                self._series[key] = DERIVED[name].compute(self.records, over)
            else:
                self._series[key] = self.records.series(name, orders=orders)
        return self._series[key]

    def _meeting(self, name: str, condition: Condition, held: bool) -> Spells:
        over = in_seconds(condition.mean_of or _USUAL_MEAN_OF)
        series = self.series(name, orders=condition.orders, over=over)
        if condition.rise_in or condition.fall_in:
            series = _changes(series, condition)
        if holds := _holds(name, condition, held):
            series = series.held(in_seconds(holds))
        return series.where(_within_limits(series.value, condition)).spells()

    def _courses(self, spells: Spells, course: Course) -> Spells:
        longest_break = in_seconds(course.longest_break)
        episodes = spells.episodes(longest_break)
        last = episodes.stop - 1
        until_death = self.records.death_times(episodes.start) - last <= longest_break
        return episodes.beginnings(
            (last - episodes.start >= in_seconds(course.hours)) | until_death
        )

    def _score(self, score: Score) -> Series:
        """Return a row for each time that the score changes. It is 0 before the first record."""
        points = []
        for grades in score.parts.values():
            met = [self._met_in_past(grade, in_seconds(score.window)) for grade in grades]
            # A grade brings the points of the grades below it, whether or not those are met.
            points += [Spells.union(met[lowest:]) for lowest in range(len(met))]
        edges, total = how_many_hold(points, admissions(self.stays) - FOREVER)
        return Series.of_moments(edges, total.astype(float)).held(2 * FOREVER)

    def _met_in_past(self, condition: Condition, seconds: int) -> Spells:
        if not condition.is_plain_combination:
            return self.spells(condition, held=False).extended(later=max(seconds - 1, 0))
        parts = [self._met_in_past(part, seconds) for part in condition.parts]
        return Spells.union(parts) if condition.any else Spells.intersection(parts)


def _holds(name: str, condition: Condition, held: bool) -> float:
    """Return for how many hours a moment's value stands, if no other follows."""
    if condition.holds is not None:
        return condition.holds
    if is_treatment(name) or name == "invasive_vent":
        return 0
    return _USUAL_HOLDS if condition.duration or (held and not condition.has_timing) else 0


def _changes(series: Series, condition: Condition) -> Series:
    """Return how far each value is over the recent lowest, or under the recent highest."""
    hours, extreme = (
        (condition.rise_in, np.fmin) if condition.rise_in else (condition.fall_in, np.fmax)
    )
    baseline = series.extreme_of_past(in_seconds(hours or 0), extreme)
    change = np.abs(series.value - baseline)
    if condition.percent:
        change = 100 * change / np.where(baseline > 0, baseline, np.nan)
    return replace(series, end=series.start, value=change)


def _within_limits(values: Floats, condition: Condition) -> Mask:
    within, rounded = np.ones(len(values), dtype=bool), values.round(DECIMALS)
    for bound, compare in _COMPARISONS.items():
        if (limit := getattr(condition, bound)) is not None:
            within &= compare(rounded, limit)
    return within
