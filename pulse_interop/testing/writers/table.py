"""The synthetic hospital as a site's plain tables: stays, long events and diagnoses."""

from pathlib import Path
from typing import Final

import polars as pl

from pulse_interop.adapters.contract import RAW_RECORDS, RAW_STAYS
from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers.native_units import in_native_units

_UNITS: Final = {
    "temp": "°F",
    "weight": "lb",
    "glu": "mmol/L",
    "crea": "µmol/L",
    "hgb": "g/L",
    "norepi_rate": "mcg/min",
}


def write(hospital: Hospital, path: Path) -> Path:
    path.mkdir(parents=True)
    events = (
        in_native_units(hospital.records(), _UNITS)
        .rename({"variable": "code"})
        .with_columns(amount_unit=pl.when(pl.col("amount").is_not_null()).then(pl.lit("mL")))
        .drop("patient_id")
    )
    tables = {
        "stays": hospital.stays.select(pl.selectors.by_name(RAW_STAYS.names, require_all=False)),
        "events": events.select(pl.selectors.by_name(RAW_RECORDS.names, require_all=False)),
        "diagnoses": hospital.diagnoses,
    }
    for name, rows in tables.items():
        rows.write_csv(path / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M")
    return path
