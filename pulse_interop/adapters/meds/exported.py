"""Our own export, whose metadata and further columns hold all that the dataset did."""

from collections.abc import Callable
from pathlib import Path
from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.meds.codes import OF_STAY, Meaning
from pulse_interop.schemas.variables import variables

MAPPING: Final = Path(__file__).with_name("variables.csv")

_MICROSECONDS_A_DAY: Final = 86_400e6
_OFFSETS: Final = {
    "occurred_at": "offset",
    "time": "known_offset",
    "end_time": "end_offset",
    "replaced_at": "superseded_offset",
}


def stays(listed: pa.Table) -> pl.DataFrame:
    """Each outcome was decided before the export, so the rows leave nothing to infer."""
    outcome_unknown = pl.col("died_in_hospital").is_null()
    return (
        pl.DataFrame(listed)
        .with_columns(
            admitted_at=pl.when("is_dated").then("admitted_at"),
            may_merge=pl.when("is_dated").then(False),
            ends_with_record=False,
            is_open=pl.col("los").is_null() & outcome_unknown & pl.col("died_in_icu").is_null(),
            hospital_stay_is_open=pl.col("hospital_discharge_offset").is_null() & outcome_unknown,
        )
        .drop("subject_id", "is_dated", "utc_offset")
    )


def meanings(codes: pa.Table) -> Callable[[str], Meaning]:
    known = {
        row["code"]: Meaning(
            f"pulse-interop/{row['event']}" if row["event"] in variables() else row["event"],
            label=row["description"],
            kind=row["kind"],
            unit=row["unit"],
            edge="end" if row["is_end"] else "start",
        )
        for row in codes.to_pylist()
        if row["event"]
    }
    return lambda code: known.get(code) or Meaning(f"meds/{code}", drop=OF_STAY)


def with_offsets(records: pa.Table, listed: pa.Table) -> pa.Table:
    """Count times from admission again, since a source with no dates was given made-up ones."""
    admitted = columns.looked_up(records["stay_id"], listed["stay_id"], listed["admitted_at"])
    for time, offset in _OFFSETS.items():
        if time in records.column_names:
            elapsed = pc.subtract(records[time], admitted).cast(pa.int64())
            days = pc.divide(elapsed.cast(pa.float64(), safe=False), _MICROSECONDS_A_DAY)
            records = records.drop_columns(time).append_column(offset, days)
    return records.drop_columns("patient_id")
