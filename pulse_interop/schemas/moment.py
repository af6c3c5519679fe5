"""A moment on the clock, and which stays were in the ICU then."""

import logging
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta, timezone
from typing import Final, Self
from zoneinfo import ZoneInfo

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError

logger = logging.getLogger(__name__)

NOW: Final = "now"
NO_CLOCK: Final = (
    "These stays have no date and time of admission, so nobody can be placed at a moment. Use "
    "--hours in place of --at."
)
_HOUR: Final = np.timedelta64(1, "h")


@dataclass(frozen=True)
class Moment:
    """With no zone, `time` is a reading of the site's clock."""

    time: datetime
    is_now: bool = False

    @classmethod
    def parse(cls, given: str | datetime) -> Self:
        if isinstance(given, datetime):
            return cls(given)
        text = str(given).strip().upper()
        if text == NOW.upper():
            # A whole minute, so that a run that is repeated at once gives the same rows.
            return cls(datetime.now().astimezone().replace(second=0, microsecond=0), is_now=True)
        try:
            if ":" in text and MINYEAR < (time := datetime.fromisoformat(text)).year < MAXYEAR:
                return cls(time)
        except ValueError:
            pass
        raise InputError(
            f"Give --at as now, or as a date and time such as 2150-03-10T08:00, not {given!r}."
        )

    @property
    def roughly(self) -> datetime:
        """The time with no zone. Any site's clock reads within a day of it."""
        return self.time.astimezone(UTC).replace(tzinfo=None) if self.time.tzinfo else self.time

    def in_icu(self, dataset: Dataset) -> tuple[pa.Table, npt.NDArray[np.float64]]:
        """Return the stays that had begun and not ended, and the hours since their admission."""
        hours = self.hours_since_admission(dataset)
        stays = dataset.stay_table
        if undated := (np.isnan(hours) & stays["los"].is_null().to_numpy()).sum():
            logger.warning(f"Open stays with no time of admission, and so no row: {undated:,}.")
        left, died = (stays[name].to_numpy() * 24 for name in ("los", "death_offset"))
        current = (hours > 0) & ~(np.round(np.fmin(left, died) - hours, 9) <= 0)
        return stays.filter(current), hours[current]

    def hours_since_admission(self, dataset: Dataset) -> npt.NDArray[np.float64]:
        stays = dataset.stay_table
        admitted = stays["admitted_at"].to_numpy()
        if len(stays) and np.isnat(admitted).all():
            raise InputError(NO_CLOCK)
        has_zone = stays["utc_offset"].is_valid().to_numpy()
        moments = np.full(len(stays), np.datetime64("NaT", "us"))
        if has_zone.any():
            moments[has_zone] = self._in_utc(dataset)
        if (~has_zone & ~np.isnat(admitted)).any():
            moments[~has_zone] = self._on_local_clock()
        hours: npt.NDArray[np.float64] = (moments - admitted) / _HOUR
        return hours

    def _in_utc(self, dataset: Dataset) -> np.datetime64:
        time = self.time
        if time.tzinfo is None:
            name = dataset.manifest.options.get("timezone")
            time = time.replace(tzinfo=ZoneInfo(name) if name else self._written_zone(dataset))
        return np.datetime64(time.astimezone(UTC).replace(tzinfo=None), "us")

    def _written_zone(self, dataset: Dataset) -> timezone:
        """Take the zone of the admission that is nearest in time."""
        stays = dataset.stay_table.select(["admitted_at", "utc_offset"]).drop_null()
        apart = np.abs(stays["admitted_at"].to_numpy() - np.datetime64(self.time, "us"))
        return timezone(timedelta(minutes=stays["utc_offset"][int(apart.argmin())].as_py()))

    def _on_local_clock(self) -> np.datetime64:
        if self.is_now:
            logger.info(
                f"The data's times have no zone, so now is {self.time:%H:%M}, by this machine's "
                "clock. If the site's clock differs, name its zone with --set timezone=NAME."
            )
        elif self.time.tzinfo:
            raise InputError(
                "--at has a time zone, but the data's times have none. Give --at as the site's "
                "clock read, or name the site's zone, as in --set timezone=America/Chicago."
            )
        return np.datetime64(self.time.replace(tzinfo=None), "us")


def clock_times(stays: pa.Table, hours: npt.NDArray[np.float64]) -> pa.Array:
    """Return the times so many hours after each admission.

    They are in UTC if every admission has a zone, and otherwise all on the site's clock.
    """
    admitted, offsets = stays["admitted_at"].to_numpy(), stays["utc_offset"].to_numpy()
    dated = offsets[~np.isnat(admitted)]
    zone = "UTC" if len(dated) and not np.isnan(dated).any() else None
    ahead = hours if zone else hours + np.nan_to_num(offsets) / 60
    times = admitted + np.rint(ahead * 3_600e6).astype("timedelta64[us]")
    return pa.array(times, pa.timestamp("us"), from_pandas=True).cast(pa.timestamp("us", zone))
