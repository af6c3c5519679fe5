"""Labels that follow from the events within a window, and when they cannot be known."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Final, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.tables.streams import prefetched
from pulse_interop.tasks.conditions import Condition
from pulse_interop.tasks.definitions import (
    Events,
    HourlyMedian,
    Onset,
    Rule,
    TaskFile,
    WindowTask,
    named_in,
)
from pulse_interop.tasks.derived import DERIVED
from pulse_interop.tasks.hours import Floats
from pulse_interop.tasks.matching import Matcher, Windows
from pulse_interop.tasks.medians import Medians
from pulse_interop.tasks.outcomes import UnavailableError
from pulse_interop.tasks.predictions import Predictions
from pulse_interop.tasks.recording import Recording
from pulse_interop.tasks.records import COLUMNS, Records, is_treatment
from pulse_interop.tasks.timeline import FOREVER, Spells, Times, admissions, in_seconds
from pulse_interop.tasks.times import HOUR, Mask, record_ends, seconds

Classes: TypeAlias = npt.NDArray[np.int8]

_UNKNOWN: Final = -1
# With the days on which clocks change.
_DAY_LENGTHS: Final = (23 * HOUR, 24 * HOUR, 25 * HOUR)
# In every time zone, midnight falls on a quarter of an hour of UTC.
_ZONE_STEP: Final = HOUR // 4


@dataclass(frozen=True)
class WindowLabels:
    """Answers all of a file's tasks on events in one pass, made when the first is asked for."""

    dataset: Dataset
    file: TaskFile
    predictions: Predictions
    # Give, in place of each label, the hour at which a positive window's event happens.
    event_hours: bool = False

    def column(self, name: str) -> pa.Array:
        """Return a value, or null, for each prediction."""
        task, rows = self._tasks[name], self.predictions.rows
        by_rule, recording = self._pass
        values = np.full_like(by_rule[name][0], _UNKNOWN)
        for stays, answers in zip(recording.stays_by_rule(task), by_rule[name], strict=True):
            np.copyto(values, answers, where=stays[rows])
        if len(rows) and (values == _UNKNOWN).all():
            self._require_a_covered_window(task)
        return pa.array(values, mask=values == _UNKNOWN)

    @cached_property
    def _tasks(self) -> Mapping[str, WindowTask]:
        return {name: one for name, one in self.file.tasks.items() if isinstance(one, WindowTask)}

    @cached_property
    def _pass(self) -> tuple[dict[str, list[npt.NDArray[np.generic]]], Recording]:
        """Answer by every rule, since only the whole pass shows which rule a site can use."""
        used = self.file.uses(name for task in self._tasks.values() for name in named_in(task))
        names = sorted(used - {*DERIVED, *self.file.groups, *self.file.scores})
        kind = np.float64 if self.event_hours else np.int8
        by_rule: dict[str, list[npt.NDArray[np.generic]]] = {
            name: [np.empty(len(self.predictions), kind) for _ in task.rules]
            for name, task in self._tasks.items()
        }
        recording, deaths = Recording(self.dataset, self.file), self._stays.death

        def shards() -> Iterator[tuple[Records, slice, Predictions]]:
            for events, place, own in self.predictions.by_shard(self.dataset, COLUMNS):
                records = Records(events, names, deaths)
                recording.note(records)
                yield records, place, own

        for records, place, own in prefetched(shards()):
            shard = _Shard(Matcher(records, self.file, np.unique(own.rows)), own, self._stays)
            for name, task in self._tasks.items():
                for answers, (labels, times) in zip(by_rule[name], shard.answer(task), strict=True):
                    answers[place] = _hours(labels, times, own) if self.event_hours else labels
        return by_rule, recording

    @cached_property
    def _stays(self) -> "_Stays":
        stays = self.dataset.stay_table
        ends = record_ends(stays)
        admitted_at = np.rint(stays["admitted_at"].cast(pa.int64()).to_numpy() / 1e6)
        complete = seconds(stays["los"]) <= ends
        return _Stays(ends, complete, seconds(stays["death_offset"]), admitted_at)

    def _require_a_covered_window(self, task: WindowTask) -> None:
        start, end = _window(task, self.predictions)
        if not self._stays.cover(self.predictions, start, end).any():
            first = start.argmin()
            hours = f"{start[first] / HOUR:g} to {end[first] / HOUR:g}"
            raise UnavailableError(f"no record covers hours {hours}")


@dataclass(frozen=True)
class _Stays:
    """For each row of the stay table. Times are seconds from admission, or NaN."""

    record_end: Floats
    # Whether the record goes up to the discharge or death.
    complete: Mask
    death: Floats
    # In seconds from 1970.
    admitted_at: Floats

    def cover(self, predictions: Predictions, start: Times, end: Times) -> Mask:
        """A discharge or death may cut a window short; the end of the record may not."""
        rows = predictions.rows
        alive, recorded = ~(self.death[rows] <= start), self.record_end[rows]
        return np.asarray(alive & (recorded > start) & (self.complete[rows] | (recorded >= end)))


@dataclass(frozen=True)
class _Shard:
    matcher: Matcher
    predictions: Predictions
    stays: _Stays

    def answer(self, task: WindowTask) -> Iterator[tuple[Classes, Times]]:
        """Yield, for each of the task's rules, the labels and the times of their events."""
        start, end = _window(task, self.predictions)
        admitted, rows = admissions(self.predictions.rows), self.predictions.rows
        windows = Windows(admitted + start, admitted + end, self.stays.record_end[rows] >= end)
        measured = np.ones(len(rows), dtype=bool)
        for name in [task.variable] if isinstance(task, HourlyMedian) else task.measured:
            measured &= self.matcher.first_met(Condition(variable=name), windows) <= windows.end
        for name in self.matcher.file.uses(named_in(task)) & set(self._dated_days):
            # The result may lie on either side of an edge that cuts its day.
            days = self._dated_days[name]
            measured &= ~(days.contain(windows.start) | days.contain(windows.end))
        for rule in task.rules:
            needed = end + in_seconds(rule.when.lookahead)
            known = measured & self.stays.cover(self.predictions, start, needed)
            times_by_grade, in_state = self._events(task, rule, windows)
            labels = np.zeros(len(rows), dtype=np.int8)
            for grade, times in enumerate(times_by_grade, start=1):
                labels[times <= windows.end] = grade
            labels[~known | in_state] = _UNKNOWN
            yield labels, np.min(times_by_grade, axis=0)

    @cached_property
    def _dated_days(self) -> dict[str, Spells]:
        """The days, less their last second, on which a measurement has only a date.

        Such a measurement is timed at a midnight, and known at the next.
        """
        records, days = self.matcher.records, {}
        # The time of day matters little to a weight.
        for name in {name for name in records.names if not is_treatment(name)} - {"weight"}:
            events = records.versions(name)
            rows = events["stay_id"].to_numpy()
            start, known = seconds(events["offset"]), seconds(events["known_offset"])
            [dated] = np.nonzero(np.isin(known - start, _DAY_LENGTHS))
            dated = dated[(self.stays.admitted_at[rows[dated]] + start[dated]) % _ZONE_STEP == 0]
            edges = (edge[dated].astype(np.int64) for edge in (start, known - 1))
            days[name] = Spells.merging(*(admissions(rows[dated]) + edge for edge in edges))
        return days

    def _events(self, task: WindowTask, rule: Rule, windows: Windows) -> tuple[list[Times], Mask]:
        """Return when each grade is first met, and which predictions are already in the state."""
        match task:
            case Events():
                times = [self.matcher.first_met(grade, windows) for grade in task.conditions]
                return times, np.zeros(len(self.predictions), dtype=bool)
            case Onset():
                lasting = FOREVER if task.once else in_seconds(task.recovery)
                state = self.matcher.spells(rule.when).extended(later=lasting)
                onsets = state.first_from(windows.start)
                return [onsets], onsets == windows.start
            case HourlyMedian():
                medians = Medians(self.matcher.records, self.predictions)
                return [medians.first_passed(task)], medians.already_passed(task)


def _window(task: WindowTask, predictions: Predictions) -> tuple[Times, Times]:
    """Return each window's start and end in seconds from admission. Only `Events` have a gap."""
    start = predictions.seconds + in_seconds(task.gap or 0 if isinstance(task, Events) else 0)
    return start, start + in_seconds(task.window)


def _hours(labels: Classes, times: Times, predictions: Predictions) -> Floats:
    return np.where(labels > 0, (times - admissions(predictions.rows)) / HOUR, _UNKNOWN)
