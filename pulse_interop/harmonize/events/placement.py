"""Which stay a record belongs to, and whether it lies within that stay."""

from typing import Final, TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa

from pulse_interop.harmonize.audit import Fate
from pulse_interop.harmonize.stays import Admissions
from pulse_interop.harmonize.times import MICROS_PER_DAY, Indices, Micros, Times
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import LOOKBACK_DAYS

Stays: TypeAlias = npt.NDArray[np.int32]

DROPPED: Final = -1

EARLIEST: Final = -LOOKBACK_DAYS * MICROS_PER_DAY
# Bounds a stay with no end, so that a stay's number and an offset fit in one integer.
LATEST: Final = 8 * 365 * MICROS_PER_DAY


class StayIndex:
    """Finds rows' stays. The stays are in order of patient and admission.

    Each array ends in an entry for -1, which is no stay or no visit.
    """

    def __init__(self, admissions: Admissions) -> None:
        self.admitted = admissions.times.with_unknown()
        stays = admissions.stays.with_row_index("number")
        patients = stays.group_by("patient_id").agg(first=pl.min("number"), last=pl.max("number"))
        # An encounter may hold several ICU stays, and a stay several visits.
        visits = admissions.visits.group_by("stay_id").agg(
            pl.first("shift"), first=pl.min("stay"), last=pl.max("stay")
        )
        self._patients = _Owners(patients, "patient_id")
        self._visits = _Owners(visits, "stay_id")
        self._shifts = np.append(visits["shift"].to_numpy(), 0)

        # A stay that was never closed cannot outlast the patient's next admission.
        to_next = pl.col("start").shift(-1).over("patient_id") - pl.col("start")
        until = stays.select(pl.coalesce("end", "extent", to_next).cast(pl.Float64)).to_series()
        self._until = np.fmin(np.append(until.to_numpy(), np.nan), LATEST)

    def find(self, records: pa.RecordBatch, times: Times | None) -> tuple[Stays, Micros | None]:
        """Return each row's stay or -1, and any time from its admission to the row's visit."""
        names, shifts = records.schema.names, None
        if "stay_id" in names:
            ids, owners = records["stay_id"], self._visits
            found = owners.find(ids)
            shifts = self._shifts.take(found) if self._shifts.any() else None
        else:
            ids, owners = records["patient_id"], self._patients
            found = owners.find(ids)
        stays, last = owners.first.take(found), owners.last.take(found)
        if owners is self._visits and ids.null_count and "patient_id" in names:
            unnamed = ids.is_null().to_numpy(zero_copy_only=False)
            found = self._patients.find(records["patient_id"])[unnamed]
            stays[unnamed], last[unnamed] = self._patients.first[found], self._patients.last[found]
        self._choose_by_time(stays, last, times)
        return stays, shifts

    def fates(self, stays: Stays, offsets: Micros) -> npt.NDArray[np.int8]:
        """Keep the rows that lie in their stay, or in the day before it."""
        fates = np.zeros(len(stays), np.int8)
        fates[offsets < EARLIEST] = Fate.BEFORE_STAY
        fates[offsets > self._until.take(stays)] = Fate.AFTER_STAY
        fates[np.isnan(offsets)] = Fate.NO_TIME
        fates[stays < 0] = Fate.NO_STAY
        return fates

    def _choose_by_time(self, stays: Stays, last: Stays, times: Times | None) -> None:
        """Move each row on from the first of its possible stays to the one that holds its time."""
        rows: Indices = np.flatnonzero(stays < last)
        while len(rows):
            if times is None:
                raise InputError(
                    "Records that have only a patient and an offset cannot be told apart between "
                    "that patient's ICU stays. Give each record its stay_id, or a time."
                )
            stay, time = stays[rows], times[rows]
            over = time.since(self.admitted, stay) > self._until[stay]
            into_next = time.since(self.admitted, stay + 1)
            rows = rows[over | ((into_next >= 0) & (into_next <= self._until[stay + 1]))]
            stays[rows] += 1
            rows = rows[stays[rows] < last[rows]]


class _Owners:
    """The first and the last stay of each patient, or of each visit."""

    def __init__(self, owners: pl.DataFrame, key: str) -> None:
        self._rows = {name: row for row, name in enumerate(owners[key])}
        self.first, self.last = (
            np.append(owners[name].to_numpy(), -1).astype(np.int32) for name in ("first", "last")
        )

    def find(self, ids: pa.Array) -> Indices:
        encoded = ids.dictionary_encode()
        names = encoded.dictionary.cast(pa.string()).to_numpy(zero_copy_only=False).tolist()
        found = np.array([*(self._rows.get(name, -1) for name in names), -1], np.intp)
        indices = encoded.indices
        if ids.null_count:
            indices = indices.cast(pa.int32()).fill_null(-1)
        return np.asarray(found.take(indices.to_numpy()))
