"""The first pass: raw records become compact rows, each with its stay, offset and item.

A row has `stay`, `item` and `offset` and, where its batch had them, `known`, `end`,
`superseded`, `value`, `amount`, `weight`, `text` and `record`.
Times are `Micros`, and unknown numbers NaN.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from pulse_interop.adapters.contract import RAW_RECORDS, Frame
from pulse_interop.harmonize.audit import Fate, Tally, tally
from pulse_interop.harmonize.frames import to_batch
from pulse_interop.harmonize.items import Item, distinct_items, number_items
from pulse_interop.harmonize.placement import DROPPED, EARLIEST, StayIndex
from pulse_interop.schemas.errors import InputError

_BATCH_ROWS = 500_000
_WHO_AND_WHEN = ("stay_id", "patient_id", "time", "offset")


class Gatherer:
    """Turns records into rows, and remembers their items and what it dropped."""

    def __init__(self, stays: StayIndex, on_rows: Callable[[int], None] | None = None) -> None:
        self._on_rows = on_rows
        self._stays = stays
        self.items: dict[Item, int] = {}
        self.dropped: Tally = Counter()

    def rows(self, frames: Iterable[Frame]) -> Iterator[pa.Table]:
        """Yield the rows kept from each batch."""
        for frame in frames:
            records = to_batch(frame, RAW_RECORDS, "records")
            if records.num_rows:
                _require_who_when_what(records.column_names)
                for batch in records.combine_chunks().to_batches(_BATCH_ROWS):
                    yield self._gather(batch)
            if self._on_rows:
                self._on_rows(records.num_rows)

    def _gather(self, records: pa.RecordBatch) -> pa.Table:
        empty = (name for name in records.schema.names if records[name].null_count == len(records))
        records = records.drop_columns([name for name in empty if name not in _WHO_AND_WHEN])
        items, index = distinct_items(records)
        numbers = number_items(items, self.items).take(index)
        stays = self._stays.find(records)
        offsets, known, ends = (
            self._stays.offsets(records, stays, prefix) for prefix in ("", "known_", "end_")
        )
        assert offsets is not None
        if ends is not None:
            ends[ends < offsets] = np.nan
            # Ventilation or an infusion that began earlier and runs on into the stay counts.
            treats = np.array([item.kind in ("input", "procedure") for item in items])
            offsets[(offsets < EARLIEST) & (ends > EARLIEST) & treats[index]] = EARLIEST

        fates = self._stays.fates(stays, offsets)
        unusable = np.array([_unusable(item) for item in items], np.int8)
        if unusable.any():
            unusable = unusable.take(index)
            np.copyto(fates, unusable, where=unusable != Fate.KEPT)

        dropped = np.flatnonzero(fates)
        self.dropped += tally(numbers[dropped], fates[dropped])
        stays[dropped] = DROPPED

        columns = {"stay": stays, "item": numbers, "offset": offsets, "known": known, "end": ends}
        columns["superseded"] = self._stays.offsets(records, stays, "superseded_")
        for name in ("value", "amount", "weight", "text", "record"):
            if name in records.schema.names:
                numeric = pa.types.is_floating(records[name].type)
                columns[name] = records[name].to_numpy(False) if numeric else records[name]
        rows = pa.table({name: column for name, column in columns.items() if column is not None})
        # Sorting leaves out dropped rows for nothing, so only many of them are worth a copy here.
        return rows.filter(stays != DROPPED) if len(dropped) > len(stays) / 2 else rows


def _unusable(item: Item) -> Fate:
    if item.drop:
        return Fate.REFUSED
    return Fate.KEPT if item.code else Fate.NO_CODE


def _require_who_when_what(columns: list[str]) -> None:
    for choices in (("stay_id", "patient_id"), ("time", "offset"), ("code",)):
        if not set(choices) & set(columns):
            raise InputError(f"The adapter's records have no {' or '.join(choices)} column.")
