"""The OMOP Common Data Model, versions 5.3 and 5.4."""

import threading
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Final

import polars as pl
import pyarrow as pa

from pulse_interop.adapters import TabularAdapter, standard_codes
from pulse_interop.adapters.omop import cdm, current, vocabulary
from pulse_interop.adapters.omop.diagnoses import read_diagnoses
from pulse_interop.adapters.omop.items import describe
from pulse_interop.adapters.omop.options import OmopOptions
from pulse_interop.adapters.omop.records import LAYOUTS, Records
from pulse_interop.adapters.omop.stays import describe_stays, read_deaths, records_any_death
from pulse_interop.adapters.omop.visits import Visits, cohort_visits, find_visits
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import KINDS
from pulse_interop.tables import TEXT, Tables
from pulse_interop.tables.files import Files
from pulse_interop.tables.frames import Frames

_TABLES: Final = (
    *("person", "death", "visit_occurrence", "visit_detail", "care_site", "condition_occurrence"),
    *("cdm_source", "observation_period"),
    *LAYOUTS,
    *vocabulary.TABLES,
)


class Omop(TabularAdapter[OmopOptions]):
    """OMOP CDM 5.3 or 5.4: a database URL or file, or a folder or zip of CSV or Parquet."""

    name = "omop"
    options_type = OmopOptions
    mappings = (standard_codes.MAPPING, Path(__file__).with_name("misfiled.csv"))
    kinds = KINDS

    def __init__(self, location: Any, options: OmopOptions) -> None:
        super().__init__(location, options)
        self._first_read = threading.Lock()

    @cached_property
    def _tables(self) -> Tables:
        tables = self.tables
        for required in ("person", "visit_occurrence", "measurement"):
            try:
                tables.columns(required)
            except InputError as error:
                if required in tables.names() or "person" in tables.names():
                    raise
                raise InputError(f"{error} Is it an OMOP CDM, and is --source right?") from None
        return tables

    @cached_property
    def _vocabulary_tables(self) -> Tables:
        place = self.options.vocabulary
        if place is None:
            return self._tables
        if "://" in place:
            # Options are kept in the dataset, and a URL may hold a password.
            raise InputError("The option vocabulary takes a schema, folder or zip, not a URL.")
        is_path = Path(place).exists() or isinstance(self._tables, Files | Frames)
        tables = self.open(place) if is_path else self.in_schema(place)
        tables.columns("concept")
        return tables

    @cached_property
    def _vocabulary(self) -> vocabulary.Vocabulary:
        def needed() -> set[int]:
            return current.concepts_of(self._tables, self._current_people or [])

        return vocabulary.Vocabulary(self.holding, needed if self.moment else None)

    @cached_property
    def _current_people(self) -> list[int] | None:
        if self.moment is None:
            return None
        if self._cohort:
            return current.current_subjects(self._cohort, self.moment)
        return current.current_people(self._tables, self.options, self._vocabulary, self.moment)

    @cached_property
    def _cohort(self) -> tuple[Tables, str] | None:
        if not self.options.has_cohort:
            return None
        schema, _, table = (self.options.cohort_table or "cohort").rpartition(".")
        return self.in_schema(schema or self.options.schema_name), table.lower()

    @cached_property
    def _visits(self) -> Visits:
        choice = self.options, self._vocabulary, self._current_people
        if self._cohort is None:
            return find_visits(self._tables, *choice)
        return cohort_visits(self._tables, self._cohort, *choice)

    @cached_property
    def _deaths(self) -> pl.DataFrame | None:
        return read_deaths(self._tables, self._visits.people)

    @property
    def _has_diagnoses(self) -> bool:
        return "condition_occurrence" in self._tables.names() and not self.moment

    def stays(self) -> pl.DataFrame:
        tables, options = self._tables, self.options
        stays = describe_stays(tables, self._visits, options)
        records_deaths = self._deaths is not None and len(self._deaths) > 0
        records_deaths = records_deaths or (not self.moment and records_any_death(tables))
        destinations = pl.coalesce("destination", "hospital_destination").is_not_null().any()
        tells_of_deaths = records_deaths or stays.select(destinations).item()
        held = {
            **dict.fromkeys(("los", "hospital_discharge_offset"), True),
            **dict.fromkeys(("died_in_icu", "died_in_hospital", "death_offset"), tells_of_deaths),
            "follow_up_offset": options.states_follow_up,
            # A cohort need not hold its patients' later stays.
            "readmission": not options.has_cohort,
            "diagnoses": self._has_diagnoses,
        }
        self.outcomes = [outcome for outcome, known in held.items() if known]
        self.synthetic = _says_synthetic(tables)
        return stays.with_columns(records_deaths=records_deaths)

    def deaths(self) -> pl.DataFrame | None:
        return self._deaths

    def event_tables(self) -> list[str]:
        return [table for table in LAYOUTS if table in self._tables.names()]

    def other_tables(self) -> Collection[str]:
        return [*_TABLES, self._cohort[1]] if self._cohort else _TABLES

    def needs_whole(self, table: str) -> bool:
        # A few patients' rows are found by an index, and not by ranges of the whole table.
        return self.moment is not None

    def holding(self, table: str) -> Tables:
        if self._cohort and table == self._cohort[1]:
            return self._cohort[0]
        in_vocabulary = table in vocabulary.TABLES and table in self._vocabulary_tables.names()
        return self._vocabulary_tables if in_vocabulary else self._tables

    def table_records(self, table: str, part: str) -> Iterator[pa.Table]:
        with self._first_read:
            people = self._visits.people
            # Read now, since a second query may find no free connection once rows are streaming.
            _ = self._vocabulary.concepts
            meaning = partial(
                describe,
                vocabulary=self._vocabulary,
                administration_types=self.options.administration_types,
            )
        records = Records(table, meaning, self._vocabulary)
        return records.batches(self._tables.narrowed("person_id", people), part)

    def unread(self) -> list[str]:
        return [*super().unread(), *cdm.foreign_columns(self._tables)]

    def diagnoses(self) -> pl.DataFrame | None:
        if not self._has_diagnoses:
            return None
        with self._first_read:
            visits = self._visits
        return read_diagnoses(self._tables, visits.hospital, self._vocabulary)


def _says_synthetic(tables: Tables) -> bool:
    if "cdm_source" not in tables.names():
        return False
    source = cdm.read(tables, "cdm_source", {"cdm_source_name": TEXT})
    return bool(source["cdm_source_name"].str.contains("(?i)synthe(tic|a)|synpuf").any())
