"""A shard's rows, as the arrays that the second pass works on, and when each became known."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.harmonize.events.answers import with_answers
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.placement import Stays
from pulse_interop.harmonize.times import MICROS_PER_DAY, MICROS_PER_MINUTE, Indices, Mask, Micros
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.events import KINDS
from pulse_interop.tables import CODE

Numbers: TypeAlias = npt.NDArray[np.float64]
Fates: TypeAlias = npt.NDArray[np.int8]


@dataclass
class Rows:
    """Unknown numbers are NaN. `stay` counts from the shard's first stay."""

    stay: Stays
    item: Indices
    offset: Micros
    known: Micros
    end: Micros
    superseded: Micros
    value: Numbers
    amount: Numbers
    weight: Numbers
    text: pa.DictionaryArray
    record: pa.Array
    at_midnight: Mask
    # The rows whose time is a date, or a midnight that stands for one, with no time of release.
    dated: Indices

    @classmethod
    def from_table(
        cls, table: pa.Table, first_stay: int, catalogue: Catalogue, lab_delay: float
    ) -> Self:
        """`table` is as `records` gives it, and `lab_delay` is in minutes."""
        table = with_answers(table, catalogue)

        def numbers(name: str) -> Numbers:
            return _column(table, name, np.float64(np.nan))

        def array(name: str, kind: pa.DataType) -> pa.Array:
            if name not in table.column_names:
                return pa.nulls(table.num_rows, kind)
            return table[name].combine_chunks()

        stay, item = table["stay"].to_numpy() - first_stay, table["item"].to_numpy().astype(np.intp)
        offset, released, end = numbers("offset"), numbers("known"), numbers("end")
        is_lab = catalogue.where("kind", "lab")
        delay = is_lab * np.rint(lab_delay * MICROS_PER_MINUTE)
        known = delay.take(item)
        known += offset
        unreleased = np.isnan(released)
        np.copyto(known, released, where=~unreleased)

        day, known_day, end_day = (
            _column(table, f"{name}_day", np.int16(0)) for name in ("offset", "known", "end")
        )
        groups = stay * np.int32(len(KINDS)) + catalogue.kind_number.take(item)
        rows = np.flatnonzero(day)
        is_padded = _is_padded(rows, groups, item, offset, day == 0)
        day_end = offset[rows] + day[rows] * float(MICROS_PER_MINUTE)
        waits = (is_padded | is_lab[item[rows]]) & unreleased[rows]
        known[rows] = np.where(waits, day_end, known[rows])
        padded, dated = rows[is_padded], rows[known[rows] == day_end]

        rows = np.flatnonzero(known_day)
        as_charted = (known[rows] == offset[rows]) & ~is_lab[item[rows]] & ~np.isin(rows, padded)
        rows = rows[~as_charted & ~_any_in_group(groups, (known_day == 0) & ~unreleased, rows)]
        known[rows] += known_day[rows] * float(MICROS_PER_MINUTE)
        rows = np.flatnonzero(end_day)
        rows = rows[np.isin(rows, padded) | (end[rows] < offset[rows])]
        end[rows] += end_day[rows] * float(MICROS_PER_MINUTE)
        end[end < offset] = np.nan
        # What was measured over a time, as urine is, cannot be known before that time ends.
        rows = np.flatnonzero(unreleased & (end > offset))
        is_given = catalogue.where("kind", "input") | catalogue.where("kind", "procedure")
        is_given = is_given | catalogue.where("kind", "order") | catalogue.traits["is_treatment"]
        rows = rows[~is_given[item[rows]]]
        known[rows] = np.maximum(known[rows], end[rows] + delay[item[rows]])

        # Nurses chart ahead of the hour, but nothing is known before it happens.
        return cls(
            stay,
            item,
            offset,
            np.maximum(known, offset, out=known),
            end,
            **{name: numbers(name) for name in ("superseded", "value", "amount", "weight")},
            text=array("text", CODE),
            record=array("record", pa.uint64()),
            at_midnight=day != 0,
            dated=dated,
        )

    def of(self, marked_items: Mask) -> Indices:
        """Return the rows of some items."""
        rows, counts, starts = self._by_item
        counts, starts = counts[marked_items[: len(counts)]], starts[marked_items[: len(counts)]]
        places = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        return np.sort(rows.take(places))

    @cached_property
    def _by_item(self) -> tuple[Indices, Indices, Indices]:
        """Most rules are about few items, so one sort saves each of them a pass over all rows."""
        counts = np.bincount(self.item)
        # NumPy sorts small integers in linear time.
        rows = np.argsort(self.item.astype(np.min_scalar_type(len(counts))), kind="stable")
        return rows, counts, counts.cumsum() - counts

    def distinct_texts(self, chosen: Indices) -> tuple[list[str | None], Indices]:
        """Return the texts of some rows, and each row's index among them."""
        encoded = self.text.take(chosen).dictionary_decode().dictionary_encode("encode")
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _column(table: pa.Table, name: str, unknown: np.generic) -> npt.NDArray[Any]:
    """Return a column as a new array. Most of its pieces are either full or all null."""
    column, start = np.empty(table.num_rows, unknown.dtype), 0
    for piece in table[name].chunks if name in table.column_names else [pa.nulls(len(column))]:
        if piece.null_count == len(piece):
            column[start : start + len(piece)] = unknown
        else:
            filled = piece.fill_null(unknown.item()) if piece.null_count else piece
            column[start : start + len(piece)] = filled.to_numpy()
        start += len(piece)
    return column


def _is_padded(
    midnights: Indices, groups: Indices, item: Indices, offset: Micros, is_timed: Mask
) -> Mask:
    """Say which midnights stand for a date. `groups` number each row's stay and kind.

    Exports pad a date to 00:00, so a midnight is a clock time only if other rows of its group have
    clock times. Charting also stands if anything in the stay has a clock time, unless it lies
    before admission or an item is charted at midnight again and again.
    """
    is_padded = ~_any_in_group(groups, is_timed, midnights)
    is_chart = is_padded & (groups[midnights] % len(KINDS) == KINDS.index("chart"))
    if len(charts := midnights[is_chart]):
        stays = groups // len(KINDS)
        series = stays[charts] * (item.max() + 1) + item[charts]
        _, index, counts = np.unique(series, return_inverse=True, return_counts=True)
        is_suspect = np.zeros(len(groups), bool)
        is_suspect[charts] = (counts[index] > 1) | (offset[charts] < 0)
        admitted_by_clock = offset[charts] % MICROS_PER_DAY != 0
        has_clock = admitted_by_clock | _any_in_group(stays, is_timed, charts)
        is_padded[is_chart] = ~has_clock | _any_in_group(stays, is_suspect, charts)
    return is_padded


def _any_in_group(groups: Indices, marked: Mask, rows: Indices) -> Mask:
    """Say for each of `rows` whether a row of its group is marked."""
    if not len(rows):
        return np.zeros(0, bool)
    # Rows come in long runs of one group.
    starts = np.flatnonzero(changes(groups))
    marked_groups = groups[starts[np.logical_or.reduceat(marked, starts)]]
    return np.isin(groups[rows], marked_groups)


def sort_key(groups: Indices, times: Micros) -> npt.NDArray[np.int64]:
    """Return integers that order rows by group, then by time."""
    distinct, ranks = np.unique(times, return_inverse=True)
    return groups.astype(np.int64) * len(distinct) + ranks
