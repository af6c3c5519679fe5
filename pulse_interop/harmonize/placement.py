"""Which stay a record belongs to, and when in that stay."""

from itertools import pairwise
from typing import Final, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.harmonize.audit import Fate
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import LOOKBACK_DAYS

# Whole microseconds from ICU admission, NaN if unknown. Whole numbers make the same instant the
# same offset whether a source wrote it as a timestamp, minutes or days.
Micros: TypeAlias = npt.NDArray[np.float64]
Stays: TypeAlias = npt.NDArray[np.int32]

DROPPED: Final = -1

DAY: Final = 86_400e6
EARLIEST: Final = -LOOKBACK_DAYS * DAY
# Bounds a stay with no end, so that a stay's number and an offset fit in one integer.
LATEST: Final = 8 * 365 * DAY


class StayIndex:
    """Finds rows' stays. The stays are in order of patient and admission."""

    def __init__(self, stays: pa.Table) -> None:
        patients = stays["patient_id"].to_pylist()
        self._by_stay_id = {name: row for row, name in enumerate(stays["stay_id"].to_pylist())}
        self._first_by_patient = {name: row for row, name in reversed(list(enumerate(patients)))}
        # Each array ends in an entry for -1, which is no stay.
        same_patient = [one == other for one, other in pairwise(patients)]
        self._has_next = np.array([*same_patient, False, False])
        self._admitted = np.append(stays["admitted_at"].to_numpy(), np.datetime64("NaT", "us"))
        until = np.append(np.rint(stays["observed_until"].to_numpy() * DAY), np.nan)
        # A stay that was never closed cannot outlast the patient's next admission.
        to_next = _micros(np.roll(self._admitted, -1) - self._admitted)
        until = np.where(np.isnan(until) & self._has_next, to_next, until)
        self._until = np.fmin(until, LATEST)

    def find(self, records: pa.RecordBatch) -> Stays:
        """Return each row's stay, or -1."""
        names = records.schema.names
        if "stay_id" not in names:
            return self._by_time(records)
        stays = _look_up(records["stay_id"], self._by_stay_id)
        if records["stay_id"].null_count and "patient_id" in names:
            unnamed = records["stay_id"].is_null().to_numpy(zero_copy_only=False)
            return np.where(unnamed, self._by_time(records, unnamed), stays)
        return stays

    def offsets(self, records: pa.RecordBatch, stays: Stays, prefix: str = "") -> Micros | None:
        """Read the columns `<prefix>time` and `<prefix>offset`; None if the batch has neither."""
        found = None
        if f"{prefix}time" in records.schema.names:
            times = records[f"{prefix}time"].to_numpy(zero_copy_only=False)
            found = _micros(times - self._admitted[stays])
        if f"{prefix}offset" in records.schema.names:
            given = np.rint(records[f"{prefix}offset"].to_numpy(zero_copy_only=False) * DAY)
            found = given if found is None else np.where(np.isnan(found), given, found)
        return found

    def fates(self, stays: Stays, offsets: Micros) -> npt.NDArray[np.int8]:
        """Keep the rows that lie in their stay, or in the day before it."""
        fates = np.zeros(len(stays), np.int8)
        fates[offsets < EARLIEST] = Fate.BEFORE_STAY
        fates[offsets > self._until[stays]] = Fate.AFTER_STAY
        fates[np.isnan(offsets)] = Fate.NO_TIME
        fates[stays < 0] = Fate.NO_STAY
        return fates

    def _by_time(
        self, records: pa.RecordBatch, unnamed: npt.NDArray[np.bool_] | bool = True
    ) -> Stays:
        stays = _look_up(records["patient_id"], self._first_by_patient)
        rows = np.flatnonzero(self._has_next[stays] & unnamed)
        if not len(rows):
            return stays
        if "time" not in records.schema.names:
            raise InputError(
                "Records that have only a patient and an offset cannot be told apart between that "
                "patient's ICU stays. Give each record its stay_id, or a time."
            )
        times = records["time"].to_numpy(zero_copy_only=False)
        while len(rows):
            stay, time = stays[rows], times[rows]
            over = _micros(time - self._admitted[stay]) > self._until[stay]
            into_next = _micros(time - self._admitted[stay + 1])
            rows = rows[over | ((into_next >= 0) & (into_next <= self._until[stay + 1]))]
            stays[rows] += 1
            rows = rows[self._has_next[stays[rows]]]
        return stays


def _micros(spans: npt.NDArray[np.timedelta64]) -> Micros:
    micros = spans.view(np.int64).astype(np.float64)
    micros[np.isnat(spans)] = np.nan
    return micros


def _look_up(ids: pa.Array, rows: dict[str, int]) -> Stays:
    encoded = ids.dictionary_encode()
    names = encoded.dictionary.cast(pa.string()).to_numpy(zero_copy_only=False).tolist()
    found = np.array([*(rows.get(name, -1) for name in names), -1], np.int32)
    indices = encoded.indices.cast(pa.int32()).fill_null(-1) if ids.null_count else encoded.indices
    stays: Stays = found.take(indices.to_numpy())
    return stays
