"""Which of eICU's tables are read, and from where."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Final

import pyarrow as pa
from pydantic import Field, field_validator

from pulse_interop.adapters.contract import Adapter, Meaningful, Options
from pulse_interop.adapters.eicu import measurements, stays, treatments, ventilation
from pulse_interop.schemas.events import KINDS
from pulse_interop.tables import open_tables
from pulse_interop.tables.base import Tables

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


class EicuOptions(Options):
    schema_name: str | None = Field(
        None, alias="schema", description="The schema that holds the tables in a database"
    )
    without: Meaningful[tuple[str, ...]] = Field((), description="Event tables to leave out")

    @field_validator("without")
    @classmethod
    def _event_tables(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        lower_case = tuple(name.lower() for name in names)
        if not set(lower_case) <= set(_EVENT_TABLES):
            raise ValueError(f"choose from {', '.join(_EVENT_TABLES)}")
        return lower_case


class Eicu(Adapter[EicuOptions]):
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
        return stays.stays(self._tables)

    def diagnoses(self) -> pa.Table:
        return stays.diagnoses(self._tables)

    def parts(self) -> Sequence[str]:
        return [f"{name}:{piece}" for name in self._wanted for piece in self._tables.parts(name)]

    def records(self, part: str) -> Iterator[pa.Table]:
        name, _, piece = part.partition(":")
        return _EVENT_TABLES[name].records(self._tables, piece)

    def fingerprint(self) -> str | None:
        return self._tables.fingerprint(sorted({"patient", "diagnosis", *self._wanted}))

    def close(self) -> None:
        if opened := vars(self).pop("_tables", None):
            opened.close()

    @property
    def _wanted(self) -> list[str]:
        return [name for name in _EVENT_TABLES if name not in self.options.without]

    @cached_property
    def _tables(self) -> Tables:
        return open_tables(self.location, schema=self.options.schema_name)
