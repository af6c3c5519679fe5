"""Dates with no time of day, which must not pass for their midnights."""

import logging
from collections import Counter
from datetime import timedelta
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import TIME
from pulse_interop.tables.cells import at_midnight

EVENT_TIMES: Final[tuple[str, ...]] = ("time", "known_time", "end_time")
# This many midnights, and no other time, are dates that an export has padded.
_NO_COINCIDENCE: Final = 10

logger = logging.getLogger(__name__)


def with_death_dates(stays: pa.Table) -> pa.Table:
    """Move each date in `died_at`, a WRITTEN_TIME, to `death_date`."""
    times, is_date, _ = stays["died_at"].flatten()
    is_date = pc.or_(is_date.fill_null(False), pc.all(at_midnight(times), min_count=0))
    fields = dict(zip(stays.column_names, stays.columns, strict=True))
    dates = pc.if_else(is_date, times.cast(pa.date32()), None)
    fields["death_date"] = pc.coalesce(fields.get("death_date", dates), dates)
    return pa.table(fields | {"died_at": pc.if_else(is_date, None, times)})


class EventDates:
    """Keeps one table's events that have only a date from being known before that day ends."""

    def __init__(self, table: str, width: int) -> None:
        """`width` is how many events one of the table's rows can hold."""
        self._table, self._width = table, width
        self._dates = 0
        self._midnights: Counter[str] = Counter()
        self._timed: set[str | None] = set()

    def timed(self, fields: dict[str, columns.Column]) -> dict[str, columns.Column]:
        """Turn the WRITTEN_TIME columns into times."""
        ends = {name: _latest(fields[name]) for name in EVENT_TIMES[1:] if name in fields}
        if "time" not in fields:
            return fields | ends
        times, is_date, _ = fields["time"].flatten()
        is_date = is_date.fill_null(False)
        for name in {"known_time", "known_offset"}.intersection(fields):
            is_date = pc.and_(is_date, ends.get(name, fields[name]).is_null())
        if count := pc.sum(is_date).as_py():
            self._dates += count
            given = ends.get("known_time", pa.scalar(None, TIME))
            ends["known_time"] = pc.if_else(is_date, _latest(fields["time"]), given)
        return fields | ends | {"time": times}

    def note(self, records: pa.Table) -> None:
        names = records.column_names
        if "time" not in names:
            return
        codes, midnight = columns.encoded(records["code"]), at_midnight(records["time"])
        unreleased = midnight
        for name in {"known_time", "known_offset"}.intersection(names):
            unreleased = pc.and_(unreleased, records[name].is_null())
        for counted in columns.only(unreleased, codes).drop_null().value_counts().to_pylist():
            self._midnights[counted["values"]] += counted["counts"]
        self._timed.update(columns.only(pc.invert(midnight), codes).unique().to_pylist())

    def check(self) -> None:
        """Refuse a table, or one code in it, whose times are all midnights with no `known_time`."""
        timed = self._timed - {None}
        dated = {code: count for code, count in self._midnights.items() if code not in timed}
        frequent = [code for code, count in dated.items() if count >= _NO_COINCIDENCE]
        if frequent or (not timed and sum(dated.values()) >= _NO_COINCIDENCE * self._width):
            raise InputError(
                f"Events in {self._table}, such as {min(frequent or dated)}, are all at midnight. "
                "If those stand for whole days, a model would see them before they happened. "
                "Write dates alone, or say when each was known in a column known_time."
            )
        if self._dates:
            logger.warning(
                f"Rows of {self._table} with a date but no time of day: {self._dates:,}. They "
                "count as known when that day ends. For a true midnight, write 00:00."
            )


def _latest(written: columns.Column) -> columns.Column:
    times, is_date, _ = written.flatten()
    return pc.if_else(is_date, pc.add(times, timedelta(days=1)), times)
