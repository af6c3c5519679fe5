"""One pass over the events that answers every task's questions, a few shards at a time."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np
import polars as pl
import pyarrow.compute as pc

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.cohorts import Mask
from pulse_interop.tasks.definitions import Condition
from pulse_interop.tasks.derived import (
    DERIVED,
    RATE_HOLDS,
    SERIES,
    VENTILATION_MARKS_JOIN,
    Span,
    rows_of,
    while_given,
)
from pulse_interop.tasks.encoded import among, numbered
from pulse_interop.tasks.outcomes import in_seconds
from pulse_interop.tasks.times import HOUR, record_ends

_COLUMNS: Final = (
    *("stay_id", "event", "value", "unit", "text", "kind"),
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
# A query costs about the same for few rows as for many.
_BATCH_ROWS: Final = 300_000


@dataclass(frozen=True)
class Question:
    """Does a condition on one variable hold within a window?"""

    condition: Condition
    window: Span


@dataclass(frozen=True)
class Findings:
    """Each mask runs over the stay table."""

    # Who has a record of each variable, at any time.
    recorded: dict[str, Mask]
    # Who has any infusion, mapped or not.
    infused: Mask
    answers: dict[Question, Mask]


def is_rate(unit: str | None) -> bool:
    return (unit or "").endswith(("/min", "/h"))


def scan(
    dataset: Dataset,
    names: Collection[str],
    questions: Collection[Question],
    groups: Mapping[str, list[str]],
) -> Findings:
    """Answer `questions` from the final results and administrations of the variables `names`."""
    nobody = np.zeros(dataset.stay_table.num_rows, dtype=bool)
    findings = Findings(
        {name: nobody.copy() for name in names},
        nobody.copy(),
        {question: nobody.copy() for question in questions},
    )
    for events in _batched(_relevant(dataset, findings)):
        queries = (_meeting(events.lazy(), question, groups) for question in questions)
        for question, stays in zip(questions, pl.collect_all(queries), strict=True):
            findings.answers[question][stays["stay"].to_numpy()] = True
    return findings


def _relevant(dataset: Dataset, findings: Findings) -> Iterator[pl.DataFrame]:
    """Yield each shard's events near the windows, noting on the way who has what."""
    near = Span(
        min(
            question.window.start - round((question.condition.none_in_previous or 0) * HOUR)
            for question in findings.answers
        )
        - VENTILATION_MARKS_JOIN,
        max(question.window.end for question in findings.answers) + VENTILATION_MARKS_JOIN,
    )
    stay_ends = pl.Series(record_ends(dataset.stay_table))
    for shard in dataset.shards(_COLUMNS, encoded=True):
        wanted = among(shard["event"], findings.recorded.__contains__)
        infusion = pc.and_(among(shard["kind"], "input".__eq__), among(shard["unit"], is_rate))
        shard = shard.drop_columns("unit").append_column("infusion", infusion)
        shard = numbered(shard.filter(pc.or_(wanted, infusion)), dataset.stay_table)
        events = pl.DataFrame(shard).rename({"stay_id": "stay"})
        events = events.filter(
            pl.col("kind").ne_missing("order"), pl.col("superseded_offset").is_null()
        )

        findings.infused[events["stay"].filter(events["infusion"]).to_numpy()] = True
        for name, stays in events.group_by("event").agg(pl.col("stay").unique()).iter_rows():
            if name in findings.recorded:
                findings.recorded[name][stays] = True
        timed = events.select(
            "stay",
            "event",
            "value",
            "text",
            start=in_seconds("offset"),
            end=in_seconds("end_offset"),
        ).filter(_overlaps(near))
        yield timed.with_columns(stay_end=stay_ends.gather(timed["stay"]))


def _batched(shards: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting: list[pl.DataFrame] = []
    for shard in shards:
        waiting.append(shard)
        if sum(map(len, waiting)) >= _BATCH_ROWS:
            yield pl.concat(waiting, rechunk=True)
            waiting = []
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def _meeting(
    events: pl.LazyFrame, question: Question, groups: Mapping[str, list[str]]
) -> pl.LazyFrame:
    condition, window = question.condition, question.window
    members = groups.get(str(condition.variable), [str(condition.variable)])
    rows = pl.concat(_series(events, member, window) for member in members)
    for bound, compare in _COMPARISONS.items():
        if (limit := getattr(condition, bound)) is not None:
            rows = rows.filter(compare(pl.col("value").round(_DECIMALS), limit))
    if condition.none_in_previous is None:
        return rows.filter(_overlaps(window)).select("stay")
    last_seen = pl.coalesce("end", "start").cum_max().shift().over("stay")
    new = (pl.col("start") - last_seen > condition.none_in_previous * HOUR).fill_null(True)
    return rows.sort("stay", "start").filter(new & window.holds(pl.col("start"))).select("stay")


def _series(events: pl.LazyFrame, name: str, window: Span) -> pl.LazyFrame:
    if name in DERIVED:
        return DERIVED[name].compute(events, window)
    rows = rows_of(events, name).select(SERIES)
    if name in variables() and variables()[name].is_treatment:
        return while_given(rows, RATE_HOLDS if is_rate(variables()[name].unit) else 0)
    return rows


def _overlaps(window: Span) -> pl.Expr:
    return (pl.col("start") <= window.end) & (pl.coalesce("end", "start") > window.start)
