"""A shard's rows, as the arrays that the second pass works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.harmonize.events.answers import with_answers
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.placement import Stays
from pulse_interop.harmonize.times import Indices, Mask, Micros
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.encoded import one_array
from pulse_interop.tables import CODE

Numbers: TypeAlias = npt.NDArray[np.float64]
Fates: TypeAlias = npt.NDArray[np.int8]
Minutes: TypeAlias = npt.NDArray[np.int16]

_NUMBERS: Final = ("offset", "known", "end", "superseded", "value", "amount", "weight")


@dataclass
class Rows:
    """Unknown numbers are NaN. `stay` counts from the shard's first stay.

    The rules correct these arrays in place.
    """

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
    # For a time at local midnight, the length of that day in minutes, and otherwise 0.
    offset_day: Minutes
    known_day: Minutes
    end_day: Minutes

    @classmethod
    def from_table(cls, table: pa.Table, first_stay: int, catalogue: Catalogue) -> Self:
        """`table` is as `records` gives it."""
        table = with_answers(table, catalogue)

        def array(name: str, kind: pa.DataType) -> pa.Array:
            if name not in table.column_names:
                return pa.nulls(table.num_rows, kind)
            return one_array(table[name])

        stay, item = table["stay"].to_numpy() - first_stay, table["item"].to_numpy().astype(np.intp)
        numbers = {name: _column(table, name, np.float64(np.nan)) for name in _NUMBERS}
        days = {name: _column(table, f"{name}_day", np.int16(0)) for name in _NUMBERS[:3]}
        return cls(
            stay,
            item,
            **numbers,
            text=array("text", CODE),
            record=array("record", pa.uint64()),
            **{f"{name}_day": minutes for name, minutes in days.items()},
        )

    def of(self, marked_items: Mask) -> Indices:
        """Return the rows of some items."""
        rows, counts, starts = self._by_item
        counts, starts = counts[marked_items[: len(counts)]], starts[marked_items[: len(counts)]]
        places = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        return np.sort(rows.take(places))

    def stays_with_items(self) -> tuple[Stays, Indices]:
        """Return every pair of a stay and an item that it has. A few pairs may be repeated."""
        rows, counts, _ = self._by_item
        stays, items = self.stay.take(rows), np.repeat(np.arange(len(counts)), counts)
        first = np.flatnonzero(changes(stays, items))
        return stays[first], items[first]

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


def sort_key(groups: Indices, times: Micros) -> npt.NDArray[np.int64]:
    """Return integers that order rows by group, then by time."""
    distinct, ranks = np.unique(times, return_inverse=True)
    return groups.astype(np.int64) * len(distinct) + ranks
