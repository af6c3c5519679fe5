"""Finds events that have a date but no time of day, which would be known from midnight on."""

from collections import Counter
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.schemas.errors import InputError

# This many midnights, and no other time, are dates.
_NO_COINCIDENCE: Final = 10


def are_dates(times: pa.ChunkedArray) -> bool:
    """Whether every time is a midnight."""
    return bool(pc.all(_at_midnight(times), min_count=0).as_py())


def _at_midnight(times: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(times, pc.floor_temporal(times, unit="day"))


class DateWatch:
    """Refuses a table, or one code in it, whose times are all midnights with no `known_time`."""

    def __init__(self, table: str, width: int) -> None:
        """`width` is how many events one of the table's rows can hold."""
        self._table, self._width = table, width
        self._midnights: Counter[str] = Counter()
        self._timed: set[str | None] = set()

    def note(self, records: pa.Table) -> None:
        names = records.column_names
        if "time" not in names:
            return
        codes, midnight = columns.encoded(records["code"]), _at_midnight(records["time"])
        unreleased = midnight
        for name in {"known_time", "known_offset"}.intersection(names):
            unreleased = pc.and_(unreleased, records[name].is_null())
        for counted in columns.only(unreleased, codes).drop_null().value_counts().to_pylist():
            self._midnights[counted["values"]] += counted["counts"]
        self._timed.update(columns.only(pc.invert(midnight), codes).unique().to_pylist())

    def check(self) -> None:
        timed = self._timed - {None}
        dated = {code: count for code, count in self._midnights.items() if code not in timed}
        frequent = [code for code, count in dated.items() if count >= _NO_COINCIDENCE]
        if frequent or (not timed and sum(dated.values()) >= _NO_COINCIDENCE * self._width):
            raise InputError(
                f"Events in {self._table}, such as {min(frequent or dated)}, have dates but no "
                "time of day, so a model would see them before they happened. Give times, or a "
                "column known_time with each day's end."
            )
