"""The first pass: raw records become compact rows, each with its stay, offset and item.

A row has `stay`, `item` and `offset` and, where its batch had them, `known`, `end`,
`superseded`, `value`, `amount`, `weight`, `text` and `record`. Times are `Micros`, and unknown
numbers NaN. For a time at local midnight, `offset_day`, `known_day` or `end_day` is the length
of that day in minutes, and otherwise 0.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.adapters.contract import RAW_RECORDS, Frame
from pulse_interop.harmonize.audit import Fate, Tally, tally
from pulse_interop.harmonize.events.items import Item, distinct_items, number_items
from pulse_interop.harmonize.events.placement import DROPPED, EARLIEST, StayIndex, Stays
from pulse_interop.harmonize.frames import to_batch
from pulse_interop.harmonize.times import MICROS_PER_DAY, MICROS_PER_MINUTE, Micros, Times
from pulse_interop.schemas.errors import InputError

_BATCH_ROWS: Final = 500_000
_WHO_AND_WHEN: Final = ("stay_id", "patient_id", "time", "offset")
# Each of a row's times, and the records' columns that give it as a timestamp and as an offset.
_TIMES: Final = {
    "offset": ("time", "offset"),
    "known": ("known_time", "known_offset"),
    "end": ("end_time", "end_offset"),
    "superseded": (None, "superseded_offset"),
}

_Columns = dict[str, npt.NDArray[Any]]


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
        times = _written_times(records, self._stays.admitted.timezone)
        _refuse_midnights_in_utc(times, items, index)
        stays, shifts = self._stays.find(records, times.get("offset"))
        columns = self._offsets(records, times, stays, shifts)
        _keep_running_treatments(columns, items, index)
        if "status" in records.schema.names:
            # A retraction need not repeat the time of the row that it takes back.
            retracts = np.array([item.retracts for item in items])
            columns["offset"][retracts.take(index) & np.isnan(columns["offset"])] = 0

        fates = self._stays.fates(stays, columns["offset"])
        unusable = np.array([_unusable(item) for item in items], np.int8)
        if unusable.any():
            unusable = unusable.take(index)
            np.copyto(fates, unusable, where=unusable != Fate.KEPT)

        dropped = np.flatnonzero(fates != Fate.KEPT)
        self.dropped += tally(numbers[dropped], fates[dropped])
        stays[dropped] = DROPPED

        for name in ("value", "amount", "weight", "text", "record"):
            if name in records.schema.names:
                numeric = pa.types.is_floating(records[name].type)
                columns[name] = records[name].to_numpy(False) if numeric else records[name]
        rows = pa.table({"stay": stays, "item": numbers, **columns})
        # Sorting leaves out dropped rows for nothing, so only many of them are worth a copy here.
        return rows.filter(stays != DROPPED) if len(dropped) > len(stays) / 2 else rows

    def _offsets(
        self, records: pa.RecordBatch, times: dict[str, Times], stays: Stays, shifts: Micros | None
    ) -> _Columns:
        columns: _Columns = {}
        for name, written in times.items():
            columns[name] = written.since(self._stays.admitted, stays)
            if len(midnights := np.flatnonzero(written.at_midnight())):
                minutes = columns[f"{name}_day"] = np.zeros(len(stays), np.int16)
                minutes[midnights] = written[midnights].rest_of_day() // MICROS_PER_MINUTE
        for name, (_, column) in _TIMES.items():
            if column in records.schema.names:
                given = np.rint(records[column].to_numpy(zero_copy_only=False) * MICROS_PER_DAY)
                given = given if shifts is None else given + shifts
                found = columns.get(name)
                columns[name] = given if found is None else np.where(np.isnan(found), given, found)
        if "end" in columns:
            start = columns.get("offset", np.nan)
            columns["offset"] = np.where(np.isnan(start), columns["end"], start)
        _move_dates_to_day_end(columns, times)
        return columns


def _written_times(records: pa.RecordBatch, timezone: str | None) -> dict[str, Times]:
    times = {
        name: Times.read(records[column], timezone)
        for name, (column, _) in _TIMES.items()
        if column in records.schema.names
    }
    if "end" in times and ("offset" in times or "offset" not in records.schema.names):
        times["offset"] = times.get("offset", times["end"]).or_else(times["end"])
    return times


def _refuse_midnights_in_utc(
    times: dict[str, Times], items: list[Item], index: npt.NDArray[np.int32]
) -> None:
    """Dates that were padded to local midnight and stored in UTC look like the times of draws."""
    drawn = times.get("offset")
    if drawn is None or drawn.timezone or not drawn.has_zone.any():
        return
    doubtful = drawn.has_zone & (drawn.local == drawn.instant)
    doubtful &= np.array([item.kind in ("lab", None) for item in items]).take(index)
    if "known" in times:
        doubtful &= np.isnat(times["known"].instant)
    distinct = np.unique(drawn.instant[doubtful]).view(np.int64)
    minutes = np.unique(distinct % MICROS_PER_DAY) / MICROS_PER_MINUTE
    # Summer time moves a midnight by an hour, and some zones differ from UTC by half an hour.
    is_one_clock_time = len(minutes) == 1 or (len(minutes) == 2 and np.ptp(minutes) == 60)
    if len(distinct) > 2 and is_one_clock_time and minutes[-1] and not (minutes % 30).any():
        raise InputError(
            f"The results with no time of release are all at {minutes[-1] // 60:02.0f}:"
            f"{minutes[-1] % 60:02.0f} UTC, which may be dates padded to the site's midnight. Name "
            "the site's zone, as in --set timezone=America/Chicago."
        )


def _move_dates_to_day_end(columns: _Columns, times: dict[str, Times]) -> None:
    """A date stands for its whole day. Whether a midnight is a date is judged later."""

    def day_end(name: str) -> Micros:
        return columns[name] + columns[f"{name}_day"] * float(MICROS_PER_MINUTE)

    for name in ("known", "end"):
        if name in times and (dated := times[name].is_date).any():
            columns[name] = np.where(dated, day_end(name), columns[name])
    if "offset" in times and (dated := times["offset"].is_date).any():
        known = columns.get("known", np.nan)
        columns["known"] = np.where(dated & np.isnan(known), day_end("offset"), known)
    for name in ("known", "end"):
        if name in times and times[name].is_date.any():
            columns[f"{name}_day"][times[name].is_date] = 0


def _keep_running_treatments(
    columns: _Columns, items: list[Item], index: npt.NDArray[np.int32]
) -> None:
    """Ventilation or an infusion that began earlier and runs on counts from the earliest offset."""
    offsets = columns["offset"]
    early = np.flatnonzero(offsets < EARLIEST)
    if not len(early):
        return
    ends = columns["end"][early] if "end" in columns else np.full(len(early), np.nan)
    is_running = np.array([item.outcome == "running" for item in items])[index[early]]
    may_treat = np.array([item.kind in ("input", "procedure", None) for item in items])
    runs_on = early[may_treat[index[early]] & ((ends > EARLIEST) | (np.isnan(ends) & is_running))]
    offsets[runs_on] = EARLIEST
    if "offset_day" in columns:
        columns["offset_day"][runs_on] = 0


def _unusable(item: Item) -> Fate:
    if item.drop:
        return Fate.REFUSED
    return Fate.KEPT if item.code or item.retracts else Fate.NO_CODE


def _require_who_when_what(columns: list[str]) -> None:
    when = ("time", "offset", "end_time", "end_offset")
    for choices in (("stay_id", "patient_id"), when, ("code",)):
        if not set(choices) & set(columns):
            raise InputError(f"The adapter's records have no {' or '.join(choices[:2])} column.")
