"""The PhysioNet/Computing in Cardiology Challenge 2012."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import Adapter, Options
from pulse_interop.adapters.columns import first_of, matching, per_value, prefixed
from pulse_interop.adapters.p12.files import other_files, read_outcomes, read_records
from pulse_interop.adapters.tabular import unread_tables
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.archives import as_path

_DAYS_GIVEN: Final = 2.0
_UNKNOWN: Final = -1


class P12(Adapter[Options]):
    """PhysioNet Challenge 2012: the publisher's folders or archives, with its outcome files."""

    name = "p12"
    mappings = (Path(__file__).with_name("mapping.csv"),)
    kinds = ("chart", "lab", "output", "procedure")

    @cached_property
    def _records(self) -> pa.Table:
        # All 12,000 records take 100 MB, and the descriptors are among them.
        return read_records(as_path(self.location))

    def stays(self) -> pa.Table:
        stays = pa.table({"stay_id": self._records["stay_id"].unique().dictionary_decode()})
        for name, rows in self._descriptors():
            stays = stays.join(rows.rename_columns(["stay_id", name]), "stay_id")
        outcomes = read_outcomes(as_path(self.location))
        if outcomes.num_rows:
            self.outcomes = ("died_in_hospital", "death_offset", "hospital_discharge_offset")
        stays = stays.join(outcomes, "stay_id")
        # The challenge's label stands where `Survival` lies before a survivor's discharge.
        is_early = pc.less(stays["survival"], stays["length_of_stay"])
        is_alive = pc.equal(stays["in-hospital_death"].cast(pa.int8()), 0)
        is_contradicted = pc.and_(is_early, is_alive)
        return pa.table(
            {
                "stay_id": stays["stay_id"],
                "age": stays["Age"],
                "sex": first_of(
                    {"female": pc.equal(stays["Gender"], 0), "male": pc.equal(stays["Gender"], 1)}
                ),
                "observed_until": np.full(stays.num_rows, _DAYS_GIVEN),
                "died_in_hospital": stays["in-hospital_death"],
                # Every patient has left, though a few have no length of stay.
                "hospital_stay_is_open": np.zeros(stays.num_rows, bool),
                "death_offset": pc.if_else(is_contradicted, None, _days(stays["survival"])),
                "hospital_discharge_offset": _days(stays["length_of_stay"]),
            }
        )

    def unread(self) -> list[str]:
        return unread_tables(other_files(as_path(self.location)))

    def _descriptors(self) -> Iterator[tuple[str, pa.Table]]:
        for name in ("Age", "Gender"):
            rows = self._records.filter(_named(self._records, name))
            rows = rows.filter(pc.field("value") != _UNKNOWN)
            yield name, pa.table([rows["stay_id"].cast(pa.string()), rows["value"]], ["id", name])

    def records(self, part: str) -> Iterator[pa.Table]:
        for batch in self._records.to_batches(200_000):
            rows = batch.filter(pc.invert(_named(batch, "RecordID|Age|Gender")))
            value, offset = rows["value"], per_value(rows["time"], _offsets)
            ventilated = pc.and_(_named(rows, "MechVent"), pc.equal(value, 1))
            yield pa.table(
                {
                    "stay_id": rows["stay_id"],
                    "offset": offset,
                    # The challenge defines each record as what was available in its 48 hours.
                    "known_offset": offset,
                    "code": prefixed("p12/", rows["parameter"]),
                    "label": rows["parameter"],
                    "value": pc.if_else(ventilated, None, value),
                    "drop": first_of({"written as unknown": pc.equal(value, _UNKNOWN)}),
                }
            )


def _named(rows: pa.Table, parameters: str) -> pa.BooleanArray:
    return matching(rows["parameter"], f"(?i)^(?:{parameters})$")


def _offsets(times: pa.Array) -> pa.Array:
    """Read hours and minutes since admission, whose hours pass 24."""
    days = []
    for time in times.to_pylist():
        if not (parts := re.fullmatch(r"(\d+):([0-5]\d)(?::00)?", time)):
            raise InputError(f'"{time}" in the Time column of a P12 record is not HH:MM.')
        days.append((int(parts[1]) * 60 + int(parts[2])) / 1440)
    return pa.array(days, pa.float64())


def _days(written: pa.ChunkedArray) -> pa.ChunkedArray:
    """Read whole days. Every patient was in the ICU for longer than the 48 hours given."""
    after_record = pc.max_element_wise(written, _DAYS_GIVEN + 1 / 1440)
    return pc.if_else(pc.less(written, 0), None, after_record)
