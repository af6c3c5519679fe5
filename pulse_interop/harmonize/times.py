"""Times as they were written, with or without a clock and a zone, and the spans between them."""

from dataclasses import dataclass
from typing import Any, Final, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.encoded import one_array
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import TIME

# Whole microseconds from ICU admission, NaN if unknown. Whole numbers make the same instant the
# same offset whether a source wrote it as a timestamp, minutes or days.
Micros: TypeAlias = npt.NDArray[np.float64]
Mask: TypeAlias = npt.NDArray[np.bool_]
Indices: TypeAlias = npt.NDArray[np.integer]
Timestamps: TypeAlias = npt.NDArray[np.datetime64]

MICROS_PER_MINUTE: Final = 60_000_000
MICROS_PER_DAY: Final = 24 * 60 * MICROS_PER_MINUTE


@dataclass(frozen=True)
class Times:
    """A column of times. An unknown one is NaT."""

    # UTC where `has_zone`, and otherwise the same as `local`.
    instant: Timestamps
    # What the site's clock read: in `timezone` or, with none, in the zone that was written.
    local: Timestamps
    has_zone: Mask
    is_date: Mask
    timezone: str | None

    @classmethod
    def read(cls, column: pa.Array, timezone: str | None, *, repeated_hour: str = "latest") -> Self:
        """Read a TIME or WRITTEN_TIME. `repeated_hour` settles the hour when clocks go back."""
        has_zone = is_date = np.zeros(len(column), bool)
        times = column = one_array(column)
        if pa.types.is_struct(column.type):
            times, dates, utc_offsets = column.flatten()
            is_date = _mask(dates) if dates.true_count else is_date
            if utc_offsets.null_count < len(column):
                has_zone = _mask(utc_offsets.is_valid())
        instant = local = times.to_numpy(zero_copy_only=False)
        if is_date.any():
            is_date = is_date & ~np.isnat(local)
        if timezone is not None:
            shown = pc.local_timestamp(times.cast(pa.timestamp("us", timezone)))
            local = np.where(has_zone, shown.to_numpy(zero_copy_only=False), local)
            instant = np.where(has_zone, instant, _in_utc(instant, timezone, repeated_hour))
            has_zone = np.ones(len(column), bool)
        elif has_zone.any():
            local = instant + utc_offsets.fill_null(0).to_numpy().astype("timedelta64[m]")
        return cls(instant, local, has_zone, is_date, timezone)

    def __getitem__(self, rows: Indices) -> "Times":
        instant, local, has_zone, is_date = (column[rows] for column in self._columns())
        return Times(instant, local, has_zone, is_date, self.timezone)

    def or_else(self, other: "Times") -> "Times":
        """Fill the unknown times from another column."""
        unknown = np.isnat(self.local)
        if not unknown.any():
            return self
        pairs = zip(self._columns(), other._columns(), strict=True)
        instant, local, has_zone, is_date = (np.where(unknown, new, own) for own, new in pairs)
        return Times(instant, local, has_zone, is_date, self.timezone)

    def with_unknown(self) -> "Times":
        """Append an unknown time, which the index -1 then finds."""
        instant, local = (np.append(one, np.datetime64("NaT")) for one in self._columns()[:2])
        has_zone, is_date = (np.append(one, False) for one in self._columns()[2:])
        return Times(instant, local, has_zone, is_date, self.timezone)

    def _columns(self) -> tuple[npt.NDArray[Any], ...]:
        return self.instant, self.local, self.has_zone, self.is_date

    def since(self, admissions: "Times", stays: Indices, *, exact: bool = True) -> Micros:
        """Return each time's offset from the admission of its stay.

        A date is a day of the other's zone. Unless it need not be `exact`, a clock time with no
        zone is refused beside one with a zone, since the two may be many hours apart.
        """
        if not self.has_zone.any() and not admissions.has_zone.any():
            return _micros(self.local - admissions.local.take(stays))
        start = admissions[stays]
        in_utc = self.has_zone & start.has_zone
        spans = np.where(in_utc, self.instant - start.instant, self.local - start.local)
        mixed = (self.has_zone != start.has_zone) & ~self.is_date & ~start.is_date
        if exact and (mixed & ~np.isnat(spans)).any():
            raise InputError(
                "Some of a stay's times have a time zone and others have none, so the hours "
                "between them are unknown. Name the zone of those that have none, as in "
                "--set timezone=America/Chicago."
            )
        return _micros(spans)

    def at_midnight(self) -> Mask:
        """Mark the dates, and the times that may be dates which an export has padded."""
        micros = self.local.view(np.int64)
        # NaT is the least integer, which is no whole number of days.
        marked: Mask = micros // MICROS_PER_DAY * MICROS_PER_DAY == micros
        return marked

    def rest_of_day(self) -> Micros:
        """Return the time until the next local midnight."""
        midnight = (self.local.astype("datetime64[D]") + 1).astype("datetime64[us]")
        if self.timezone is None:
            return _micros(midnight - self.local)
        return _micros(_in_utc(midnight, self.timezone, "latest") - self.instant)


def _in_utc(local: Timestamps, timezone: str, repeated_hour: str) -> Timestamps:
    zoned = pc.assume_timezone(
        pa.array(local, TIME), timezone, ambiguous=repeated_hour, nonexistent="latest"
    )
    instants: Timestamps = zoned.cast(TIME).to_numpy(zero_copy_only=False)
    return instants


def _mask(flags: pa.Array) -> Mask:
    marked: Mask = flags.fill_null(False).to_numpy(zero_copy_only=False)
    return marked


def _micros(spans: npt.NDArray[np.timedelta64]) -> Micros:
    micros = spans.view(np.int64).astype(np.float64)
    micros[np.isnat(spans)] = np.nan
    return micros
