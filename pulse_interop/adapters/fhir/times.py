"""FHIR's dates and times, as microseconds since 1970 in UTC."""

import re
from datetime import UTC, datetime, timedelta
from typing import Final, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.errors import InputError

DAY: Final = 86_400_000_000
EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)
_DATE_TIME: Final = re.compile(r"\d{4}(?P<month>-\d\d(?P<day>-\d\d(?P<time>[T ]\d.+)?)?)?")
_LEAP_SECOND: Final = re.compile(r"(?<=\d\d:\d\d):60")


class Moment(NamedTuple):
    """A time, or the span that a date stands for."""

    start: int
    # 0 for a time. A day, a month or a year for a date.
    span: int
    # Microseconds ahead of UTC. None where none was written: `start` is then the clock's reading.
    zone: int | None

    def earliest(self, local_zone: int = 0) -> int:
        return self.start - (local_zone if self.zone is None else 0)

    def latest(self, local_zone: int = 0) -> int:
        return self.earliest(local_zone) + self.span


def moment(text: str) -> Moment:
    """Read a date, dateTime or instant."""
    try:
        written = _DATE_TIME.fullmatch(text)
        if written is None:
            raise ValueError(text)
        padding, days = ("", 1) if written["day"] else ("-01", 30)
        padding, days = (padding, days) if written["month"] else ("-01-01", 365)
        time = datetime.fromisoformat(_LEAP_SECOND.sub(":59", text) + padding)
    except ValueError:
        raise InputError(
            f'"{text[:40]}" is not a FHIR date or time, such as 2024-03-01T14:30:00+01:00.'
        ) from None
    zone = time.utcoffset()
    return Moment(
        (time.replace(tzinfo=time.tzinfo or UTC) - EPOCH) // _MICROSECOND,
        0 if written["time"] else days * DAY,
        None if zone is None else zone // _MICROSECOND,
    )


def bounds(texts: pa.Array, local_zones: npt.NDArray[np.int64]) -> tuple[pa.Array, pa.Array]:
    """Return the earliest and latest instant that each text can mean; null for a month or year."""
    try:
        instants = texts.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
    except pa.ArrowInvalid:
        distinct = texts.dictionary_encode()
        moments = map(moment, distinct.dictionary.to_pylist())
        starts, spans, zones = (
            pa.array(field, pa.int64()).take(distinct.indices)
            for field in zip(*moments, strict=True)
        )
        instants = pc.subtract(starts, pc.if_else(zones.is_null(), local_zones, 0))
        instants = pc.if_else(pc.greater(spans, DAY), None, instants)
        return instants, pc.add(instants, spans)
    return instants, instants
