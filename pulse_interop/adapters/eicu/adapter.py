"""Which of eICU's tables are read, and from where."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Final

import pyarrow as pa
from pydantic import Field, field_validator

from pulse_interop.adapters.contract import Meaningful
from pulse_interop.adapters.eicu import measurements, stays, treatments, ventilation
from pulse_interop.adapters.tabular import TabularAdapter, TabularOptions
from pulse_interop.schemas.events import KINDS

# Largest first.
_EVENT_TABLES: Final = {
    table.name: table
    for table in (
        measurements.PERIODIC_VITALS,
        measurements.NURSE_CHARTING,
        measurements.LABS,
        measurements.APERIODIC_VITALS,
        ventilation.RESPIRATORY_CHARTING,
        treatments.INTAKE_AND_OUTPUT,
        treatments.MEDICATIONS,
        treatments.INFUSIONS,
        ventilation.TREATMENTS,
        ventilation.RESPIRATORY_CARE,
        measurements.BODY_SIZE,
    )
}


class EicuOptions(TabularOptions):
    without: Meaningful[tuple[str, ...]] = Field((), description="Event tables to leave out")

    @field_validator("without")
    @classmethod
    def _event_tables(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        lower_case = tuple(name.lower() for name in names)
        if not set(lower_case) <= set(_EVENT_TABLES):
            raise ValueError(f"choose from {', '.join(_EVENT_TABLES)}")
        return lower_case


class Eicu(TabularAdapter[EicuOptions]):
    """eICU-CRD 2.0: its folder of CSV or Parquet files, or a database."""

    name = "eicu"
    options_type = EicuOptions
    mappings = (Path(__file__).with_name("mapping.csv"),)
    # Nothing is known after hospital discharge, nor the order of a patient's hospital stays.
    outcomes = (
        "los",
        "died_in_icu",
        "died_in_hospital",
        "death_offset",
        "hospital_discharge_offset",
        "diagnoses",
    )
    kinds = KINDS

    def stays(self) -> pa.Table:
        return stays.stays(self.tables)

    def diagnoses(self) -> pa.Table:
        return stays.diagnoses(self.tables)

    def event_tables(self) -> Sequence[str]:
        return [name for name in _EVENT_TABLES if name not in self.options.without]

    def other_tables(self) -> Collection[str]:
        return ["patient", "diagnosis"]

    def table_records(self, table: str, part: str) -> Iterator[pa.Table]:
        return _EVENT_TABLES[table].records(self.tables, part)
