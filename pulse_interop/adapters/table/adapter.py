"""A table of stays, and long or wide tables of events."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Final

import pyarrow as pa

from pulse_interop.adapters.contract import RAW_DIAGNOSES, RAW_STAYS, Adapter
from pulse_interop.adapters.table.dates import with_death_dates
from pulse_interop.adapters.table.events import EventTable, as_fields
from pulse_interop.adapters.table.options import TableOptions
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import KINDS
from pulse_interop.tables import TEXT, WRITTEN_TIME, Tables, open_tables
from pulse_interop.tables.header import loosely
from pulse_interop.tables.layout import stem

# The columns of which any one tells an outcome.
_OUTCOMES: Final = {
    "los": ("los", "discharged_at"),
    "died_in_icu": ("died_in_icu",),
    "died_in_hospital": ("died_in_hospital",),
    "death_offset": ("death_offset", "died_at", "death_date"),
    "hospital_discharge_offset": ("hospital_discharge_offset", "hospital_discharged_at"),
    "follow_up_offset": ("follow_up_offset", "followed_until"),
}


class Table(Adapter[TableOptions]):
    """Plain tables: a stays file and long or wide events files, or the same as frames."""

    name = "table"
    options_type = TableOptions
    mappings = (Path(__file__).with_name("mapping.csv"),)
    kinds = KINDS

    def stays(self) -> pa.Table:
        self._check_named_columns()
        fields = self._stay_fields
        types = {column: RAW_STAYS.field(field).type for field, column in fields.items()}
        if "died_at" in fields:
            types[fields["died_at"]] = WRITTEN_TIME
        stays = as_fields(self._tables.read(self._stay_table, types), fields)
        if "died_at" in fields:
            stays = with_death_dates(stays)

        known = {name for name in stays.column_names if stays[name].null_count < stays.num_rows}
        held = {outcome: not known.isdisjoint(names) for outcome, names in _OUTCOMES.items()}
        held["died_in_icu"] |= held["died_in_hospital"] and held["death_offset"] and held["los"]
        held["readmission"] = self.options.readmissions
        held["diagnoses"] = "diagnoses" in self._tables.names()
        self.outcomes = [outcome for outcome, is_held in held.items() if is_held]
        return stays

    def parts(self) -> Sequence[str]:
        return [f"{name}:{piece}" for name in self._events for piece in self._tables.parts(name)]

    def records(self, part: str) -> Iterator[pa.Table]:
        name, _, piece = part.partition(":")
        return self._events[name].records(piece)

    def diagnoses(self) -> pa.Table | None:
        if "diagnoses" not in self._tables.names():
            return None
        ids = self.options.find(RAW_DIAGNOSES.names[:2], self._tables.columns("diagnoses"))
        fields = {**(ids or {"stay_id": "stay_id"}), "system": "system", "code": "code"}
        rows = self._tables.read("diagnoses", dict.fromkeys(fields.values(), TEXT))
        return as_fields(rows, fields)

    def fingerprint(self) -> str | None:
        return self._tables.fingerprint()

    def close(self) -> None:
        if opened := vars(self).pop("_tables", None):
            opened.close()

    @cached_property
    def _tables(self) -> Tables:
        return open_tables(self.location, schema=self.options.schema_name, dates=self.options.dates)

    @cached_property
    def _stay_table(self) -> str:
        return self._table("stays", self.options.stays)

    @cached_property
    def _stay_fields(self) -> dict[str, str]:
        columns = self._tables.columns(self._stay_table)
        fields = self.options.find(RAW_STAYS.names, columns)
        if "stay_id" not in fields:
            raise InputError(
                f"The table {self._stay_table} has no column of stay ids. Name one of "
                f"{', '.join(columns)} with --set stay_id=COLUMN."
            )
        return fields

    @cached_property
    def _events(self) -> dict[str, EventTable]:
        stay_columns = self._tables.columns(self._stay_table)
        names = [self._table("events", given) for given in self.options.events]
        return {name: EventTable(self._tables, name, self.options, stay_columns) for name in names}

    def _table(self, option: str, given: str) -> str:
        names = self._tables.names()
        if stem(given) in names:
            return stem(given)
        raise InputError(
            f'There is no table or file "{given}" among: {", ".join(names) or "none"}. Give the '
            f"folder that holds the stays and events, and name one with --set {option}=NAME."
        )

    def _check_named_columns(self) -> None:
        tables = (self._stay_table, *(self._table("events", name) for name in self.options.events))
        columns = dict.fromkeys(name for table in tables for name in self._tables.columns(table))
        listed = (("variables", name) for name in self.options.variables)
        for option, name in (*self.options.renamed().items(), *listed):
            if loosely(name) not in map(loosely, columns):
                raise InputError(
                    f'The option {option} names "{name}", which is not among the columns: '
                    f"{', '.join(columns)}."
                )
        for name, events in self._events.items():
            if "offset" not in events.fields and "admitted_at" not in self._stay_fields:
                raise InputError(
                    f"The table {name} has times, so {self._stay_table} needs the time of ICU "
                    "admission. Name its column with --set admitted_at=COLUMN."
                )
