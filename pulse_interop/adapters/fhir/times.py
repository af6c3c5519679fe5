"""FHIR's dates and times, as they were written."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Final, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.columns import per_value
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import TIME, WRITTEN_TIME

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MINUTE: Final = timedelta(minutes=1)
_DATE_TIME: Final = re.compile(r"\d{4}(-\d\d(-\d\d([T ]\d.+)?)?)?")
_LEAP_SECOND: Final = re.compile(r"(?<=\d\d:\d\d):60")
_DATE_LENGTH: Final = len("2024-03-01")
_ZONE: Final = re.compile(r"Z|[+-].*")


class Moment(NamedTuple):
    """One WRITTEN_TIME. `time` is in microseconds since 1970, and `utc_offset` in minutes."""

    time: int
    is_date: bool
    utc_offset: int | None

    def local_date(self) -> date:
        """Return the date as it was written."""
        return (_EPOCH + timedelta(microseconds=self.time, minutes=self.utc_offset or 0)).date()


def first_instant(text: str) -> datetime:
    """Read a date, dateTime or instant. A year, a month or a date stands for its beginning."""
    try:
        if not _DATE_TIME.fullmatch(text):
            raise ValueError(text)
        return datetime.fromisoformat(_LEAP_SECOND.sub(":59", text) + "0000-01-01"[len(text) :])
    except ValueError:
        raise InputError(
            f'"{text[:40]}" is not a FHIR date or time, such as 2024-03-01T14:30:00+01:00.'
        ) from None


def moment(text: str | None) -> Moment | None:
    """Read a date or a time. A month or a year is too coarse to place anything."""
    if not text:
        return None
    written = first_instant(text)
    if len(text) < _DATE_LENGTH:
        return None
    ahead = written.utcoffset()
    return Moment(
        microseconds(written),
        len(text) == _DATE_LENGTH,
        None if ahead is None else ahead // _MINUTE,
    )


def microseconds(time: datetime) -> int:
    """Count from 1970. A time with no zone is counted as if in UTC."""
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def written_times(texts: pa.Array) -> pa.StructArray:
    """Read a column of dates and times."""
    return per_value(texts, _distinct_times)


def _distinct_times(texts: pa.Array) -> pa.StructArray:
    try:
        instants = texts.cast(pa.timestamp("us", "UTC"))
    except pa.ArrowInvalid:
        return pa.array(map(moment, texts.to_pylist()), WRITTEN_TIME)
    endings = pc.utf8_slice_codeunits(texts, -len("+01:00"))
    fields = [instants.cast(TIME), pa.repeat(False, len(texts)), per_value(endings, _utc_offsets)]
    return pa.StructArray.from_arrays(fields, fields=WRITTEN_TIME.fields)


def _utc_offsets(endings: pa.Array) -> pa.Array:
    zones = (_ZONE.findall(ending)[-1] for ending in endings.to_pylist())
    ahead = (first_instant(f"2000-01-01T00:00{zone}").utcoffset() or timedelta() for zone in zones)
    return pa.array([one // _MINUTE for one in ahead], WRITTEN_TIME.field("utc_offset").type)
