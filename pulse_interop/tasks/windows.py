"""Labels that follow from the events within a window. One pass over the shards serves them all."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.cohorts import Mask
from pulse_interop.tasks.definitions import Condition, Events
from pulse_interop.tasks.derived import DERIVED, SERIES, Span, rows_of
from pulse_interop.tasks.outcomes import UnavailableError, in_seconds, window_after
from pulse_interop.tasks.times import DAY, HOUR, seconds, stay_rows

_COLUMNS: Final = (
    *("stay_id", "event", "value", "text", "kind"),
    *("offset", "end_offset", "superseded_offset"),
)
_COMPARISONS: Final = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
# A unit's conversion must not move a value across a threshold that it lies on.
_DECIMALS: Final = 6
# Queries cost the same for few rows as for many, so small shards are taken together.
_BATCH_ROWS: Final = 500_000


@dataclass(frozen=True)
class Windows:
    """Answers the given tasks, reading the events when first asked."""

    dataset: Dataset
    tasks: Mapping[str, Events]
    groups: Mapping[str, list[str]]
    hours: float
    gap: float

    def label(self, name: str) -> pl.Series:
        """Return a label, or null, for each row of the stay table."""
        task = self.tasks[name]
        window = self._window(task)
        known = self._covered(window)
        if not known.any():
            raise UnavailableError(
                f"no record covers hours {window.start / HOUR:g} to {window.end / HOUR:g}"
            )
        for variable in task.required:
            known &= self._recorded_at_site(variable)
        for variable in task.measured:
            known &= self._holds(Condition(variable=variable), window)
        labels = np.zeros(len(known), dtype=np.int8)
        for grade, condition in enumerate(task.conditions, start=1):
            labels[self._holds(condition, window)] = grade
        return pl.Series(pa.array(labels, mask=~known))

    def _window(self, task: Events) -> Span:
        return window_after(self.hours + (self.gap if task.gap is None else task.gap), task.window)

    def _members(self, variable: str) -> list[str]:
        return self.groups.get(variable, [variable])

    @cached_property
    def _stay_ends(self) -> np.ndarray:
        stays = self.dataset.stay_table
        return seconds(pc.coalesce(stays["observed_until"], stays["los"]))

    def _covered(self, window: Span) -> Mask:
        """A discharge or death may cut the window short; the end of the record may not."""
        stays = self.dataset.stay_table
        over = seconds(stays["los"]) <= self._stay_ends
        dead = seconds(stays["death_offset"]) <= window.start
        ends = self._stay_ends
        covered: Mask = ~dead & (ends > window.start) & (over | (ends >= window.end))
        return covered

    def _recorded_at_site(self, variable: str) -> Mask:
        names = [
            name
            for member in self._members(variable)
            for name in (DERIVED[member].evidence if member in DERIVED else [member])
        ]
        recorded = np.any([self._found[name] for name in names], axis=0)
        if not recorded.any():
            drugs = all(name in variables() and variables()[name].kind == "input" for name in names)
            if drugs and "input" not in self.dataset.manifest.kinds:
                raise UnavailableError("the source has no administrations, and orders do not count")
            raise UnavailableError(f"the dataset has no record of {variable}")
        sites = self.dataset.stay_table["site"].fill_null("")
        return np.asarray(pc.is_in(sites, sites.filter(recorded)))

    def _holds(self, condition: Condition, window: Span) -> Mask:
        if condition.variable is not None:
            return self._found[condition, window]
        parts = [self._holds(part, window) for part in condition.any or condition.all or ()]
        return np.asarray(np.any(parts, axis=0) if condition.any else np.all(parts, axis=0))

    @cached_property
    def _found(self) -> dict[str | tuple[Condition, Span], Mask]:
        """Mark the stays that ever have each variable, and those that meet each condition."""
        questions = dict.fromkeys(
            (leaf, self._window(task))
            for task in self.tasks.values()
            for condition in [*task.conditions, *(Condition(variable=v) for v in task.measured)]
            for leaf in condition.leaves()
        )
        names = {
            name
            for task in self.tasks.values()
            for variable in task.variables
            for member in self._members(variable)
            for name in (DERIVED[member].inputs if member in DERIVED else [member])
        }
        found: dict[str | tuple[Condition, Span], Mask] = {
            key: np.zeros(len(self._stay_ends), dtype=bool) for key in (*names, *questions)
        }
        # Derived variables look back by less than a day, and ventilation marks ahead.
        reach = Span(
            min(
                window.start - round((leaf.none_in_previous or 0) * HOUR)
                for leaf, window in questions
            )
            - DAY,
            max(window.end for _, window in questions) + DAY,
        )
        for events in self._batches(sorted(names)):
            for (name,), stays in events.select("event", "stay").unique().group_by("event"):
                found[str(name)][stays["stay"].to_numpy()] = True
            near = events.filter(_overlaps(reach)).lazy()
            answers = pl.collect_all(self._meeting(near, *question) for question in questions)
            for question, stays in zip(questions, answers, strict=True):
                found[question][stays["stay"].to_numpy()] = True
        return found

    def _meeting(self, events: pl.LazyFrame, leaf: Condition, window: Span) -> pl.LazyFrame:
        rows = pl.concat(
            _series(events, member, window) for member in self._members(str(leaf.variable))
        )
        for bound, compare in _COMPARISONS.items():
            if (limit := getattr(leaf, bound)) is not None:
                rows = rows.filter(compare(pl.col("value").round(_DECIMALS), limit))
        if leaf.none_in_previous is None:
            return rows.filter(_overlaps(window)).select("stay")
        last_seen = pl.coalesce("end", "start").cum_max().shift().over("stay")
        new = (pl.col("start") - last_seen > leaf.none_in_previous * HOUR).fill_null(True)
        return rows.sort("stay", "start").filter(new & window.holds(pl.col("start"))).select("stay")

    def _batches(self, names: list[str]) -> Iterator[pl.DataFrame]:
        """Yield the named variables' final results and administrations, whole stays at a time."""
        waiting: list[pl.DataFrame] = []
        for shard in self.dataset.shards(_COLUMNS, encoded=True):
            waiting.append(self._series_of(shard, names))
            if sum(map(len, waiting)) >= _BATCH_ROWS:
                yield pl.concat(waiting, rechunk=True)
                waiting = []
        if waiting:
            yield pl.concat(waiting, rechunk=True)

    def _series_of(self, shard: pa.Table, names: list[str]) -> pl.DataFrame:
        shard = shard.filter(is_among(shard["event"], names))
        stays = stay_rows(shard["stay_id"], self.dataset.stay_table)
        events = pl.DataFrame(shard.drop_columns("stay_id")).with_columns(
            stay=pl.Series(stays), stay_end=self._stay_ends[stays.to_numpy()]
        )
        return events.filter(
            pl.col("superseded_offset").is_null(), pl.col("kind").ne_missing("order")
        ).select(
            *("stay", "event", "value", "text", "stay_end"),
            start=in_seconds("offset"),
            end=in_seconds("end_offset"),
        )


def is_among(encoded: pa.ChunkedArray, names: list[str]) -> pa.Array:
    """Like `is_in`, but looks each distinct name up once."""
    column = encoded.combine_chunks()
    return pc.is_in(column.dictionary, pa.array(names, pa.string())).take(column.indices)


def _series(events: pl.LazyFrame, name: str, window: Span) -> pl.LazyFrame:
    if name in DERIVED:
        return DERIVED[name].compute(events, window)
    rows = rows_of(events, name).select(SERIES)
    if name in variables() and variables()[name].is_treatment:
        # A rate of 0 is a drug that is not running, and no rate is a drug given at an unknown one.
        return rows.filter(pl.col("value").ne_missing(0))
    return rows


def _overlaps(window: Span) -> pl.Expr:
    return (pl.col("start") <= window.end) & (pl.coalesce("end", "start") > window.start)
