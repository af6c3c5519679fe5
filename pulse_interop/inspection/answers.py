"""The worded results of unmapped codes, for which a draft mapping can offer numbers."""

from dataclasses import dataclass, field
from typing import Final

import polars as pl

from pulse_interop.harmonize.events.answers import parts_of
from pulse_interop.inspection.counts import EventCounts
from pulse_interop.inspection.suppression import MIN_CELL_SIZE

_MOST_ANSWERS: Final = 20


@dataclass(frozen=True)
class Answers:
    """What enough patients share to be shown. A rarer text may be about one of them."""

    # Most frequent first.
    common: list[str] = field(default_factory=list)
    # Where most results are like 120/80: the median of each part.
    part_medians: list[float] = field(default_factory=list)


def answers_by_code(counts: EventCounts) -> dict[str, Answers]:
    """Describe the results that have words, but no number and no variable."""
    may_split = set(counts.with_parts.filter(pl.col("patients") >= MIN_CELL_SIZE)["code"])
    ranked = counts.texts.sort("rows", "text", descending=[True, False])
    return {
        code: Answers(
            own.filter(pl.col("patients") >= MIN_CELL_SIZE)["text"].head(_MOST_ANSWERS).to_list(),
            _part_medians(own) if code in may_split else [],
        )
        for (code,), own in ranked.group_by("code")
    }


def _part_medians(texts: pl.DataFrame) -> list[float]:
    parts = pl.Series(map(parts_of, texts["text"]), dtype=pl.List(pl.Float64))
    medians = []
    for place in range(3):
        numbers = texts.select("rows", number=parts.list.get(place, null_on_oob=True)).drop_nulls()
        if numbers["rows"].sum() > texts["rows"].sum() / 2:
            past_half = pl.col("rows").cum_sum() >= pl.sum("rows") / 2
            medians.append(numbers.sort("number").filter(past_half)["number"][0])
    return medians
