"""A table of stays, and long or wide tables of events."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.contract import RAW_DIAGNOSES, RAW_STAYS
from pulse_interop.adapters.table.events import EventTable, as_fields
from pulse_interop.adapters.table.names import naming_advice, unread_columns
from pulse_interop.adapters.table.offsets import stays_in_days
from pulse_interop.adapters.table.options import TableOptions
from pulse_interop.adapters.tabular import TabularAdapter
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import KINDS
from pulse_interop.schemas.stays import STAYS
from pulse_interop.tables import TEXT, TIME, WRITTEN_TIME
from pulse_interop.tables.header import loosely
from pulse_interop.tables.layout import stem, table_name

# The columns of which any one tells an outcome.
_OUTCOMES: Final = {
    "los": ("los", "discharged_at"),
    "died_in_icu": ("died_in_icu", "destination"),
    "died_in_hospital": ("died_in_hospital", "hospital_destination"),
    "death_offset": ("death_offset", "died_at", "death_date"),
    "hospital_discharge_offset": ("hospital_discharge_offset", "hospital_discharged_at"),
    "follow_up_offset": ("follow_up_offset", "followed_until"),
}
_STAY_TYPES: Final = {
    **{field.name: WRITTEN_TIME if field.type == TIME else field.type for field in RAW_STAYS},
    "utc_offset": pa.int16(),
}
_MOST_TABLES_NAMED: Final = 10


class Table(TabularAdapter[TableOptions]):
    """Plain tables: a stays file and long or wide events files, or the same as frames."""

    name = "table"
    options_type = TableOptions
    mappings = (Path(__file__).with_name("mapping.csv"),)
    kinds = KINDS

    def stays(self) -> pa.Table:
        self._check_named_columns()
        stays = self._stays
        known = {name for name in stays.column_names if stays[name].null_count < stays.num_rows}
        held = {outcome: not known.isdisjoint(names) for outcome, names in _OUTCOMES.items()}
        held["died_in_icu"] |= held["died_in_hospital"] and held["death_offset"] and held["los"]
        held["readmission"] = self.options.readmissions
        held["diagnoses"] = "diagnoses" in self.tables.names()
        self.outcomes = [outcome for outcome, is_held in held.items() if is_held]
        return stays

    def event_tables(self) -> Sequence[str]:
        return list(self._events)

    def other_tables(self) -> Collection[str]:
        return [self._stay_table, "diagnoses"]

    def table_records(self, table: str, part: str) -> Iterator[pa.Table]:
        events = self._events[table]
        return events.records(part, self._stays, self._current_stays)

    def diagnoses(self) -> pa.Table | None:
        if "diagnoses" not in self.tables.names():
            return None
        ids = self.options.find(RAW_DIAGNOSES.names[:2], self.tables.columns("diagnoses"))
        fields = {**(ids or {"stay_id": "stay_id"}), "system": "system", "code": "code"}
        rows = self.tables.read("diagnoses", dict.fromkeys(fields.values(), TEXT))
        return as_fields(rows, fields)

    def unread(self) -> Sequence[str]:
        fields, columns = self._stay_fields, self.tables.columns(self._stay_table)
        unread = [column for column in columns if column not in fields.values()]
        return [
            *self._unread_tables(),
            *unread_columns(self._stay_table, unread, set(RAW_STAYS.names) - set(fields)),
            *(sentence for events in self._events.values() for sentence in events.unread()),
        ]

    @cached_property
    def _stays(self) -> pa.Table:
        fields = self._stay_fields
        types = {column: _STAY_TYPES[field] for field, column in fields.items()}
        stays = as_fields(self.tables.read(self._stay_table, types), fields)
        return _with_zones(stays) if "utc_offset" in fields else stays_in_days(stays, self.options)

    @cached_property
    def _current_stays(self) -> pa.Table | None:
        """The stays of the patients who may have been in an ICU around `moment`, if it is set."""
        stays = self._stays
        if self.moment is None or "admitted_at" not in stays.column_names:
            return None
        # A day for the time zone, and one for an end that is a date.
        margin = timedelta(days=2)
        start = pc.field("admitted_at", "time")
        is_near = start.is_null() | (start <= self.moment + margin)
        if "discharged_at" in stays.column_names:
            end = pc.field("discharged_at", "time")
            # An open stay may have a placeholder for its end, or the time of the last extract.
            earlier = stays.filter(end < self.moment)["discharged_at"]
            last_end = pc.max(pc.struct_field(earlier, "time"))
            may_be_open = end.is_null() | (end < start) | (end == last_end)
            is_near &= may_be_open | (end >= self.moment - margin)
        key = "patient_id" if "patient_id" in stays.column_names else "stay_id"
        # A patient's earlier rows may be parts of the current stay.
        return stays.filter(pc.is_in(stays[key], stays.filter(is_near)[key]))

    @cached_property
    def _stay_table(self) -> str:
        return self._table("stays", self.options.stays)

    @cached_property
    def _stay_fields(self) -> dict[str, str]:
        columns = self.tables.columns(self._stay_table)
        fields = self.options.find(RAW_STAYS.names, columns)
        # Only a dataset's own stays are known to count it in minutes, from a time in UTC.
        if set(STAYS.names) <= set(columns):
            fields["utc_offset"] = "utc_offset"
        if "stay_id" not in fields:
            raise InputError(
                f"The table {self._stay_table} has no column of stay ids. "
                + naming_advice("stay_id", columns)
            )
        return fields

    @cached_property
    def _events(self) -> dict[str, EventTable]:
        stay_columns = self.tables.columns(self._stay_table)
        names = [self._table("events", given) for given in self.options.events]
        return {name: EventTable(self.tables, name, self.options, stay_columns) for name in names}

    def _table(self, option: str, given: str) -> str:
        names = self.tables.names()
        if stem(given) in names:
            return stem(given)
        raise InputError(
            f'There is no table or file "{given}" among: {", ".join(names) or "none"}. Give the '
            f"folder that holds the stays and events, and name one with --set {option}=NAME."
        )

    def _unread_tables(self) -> list[str]:
        others = self.tables.others([self._stay_table, *self._events, "diagnoses"])
        sentences = []
        for other in list(others)[:_MOST_TABLES_NAMED]:
            name = table_name(other) if other not in self.tables.names() else other
            try:
                columns = self.tables.columns(name)
            except InputError:
                columns = ()
            # The mapping often lies beside the tables.
            if {"code", "variable"} <= set(columns):
                continue
            listed = shlex.quote(",".join([*self._events, name]))
            is_new = columns and name not in self._events
            remedy = f" If it holds events, add --set events={listed}." if is_new else ""
            sentences.append(f"{other} is not read.{remedy}")
        if len(others) > _MOST_TABLES_NAMED:
            sentences.append(f"{len(others) - _MOST_TABLES_NAMED:,} more tables are not read.")
        return sentences

    def _check_named_columns(self) -> None:
        tables = (self._stay_table, *(self._table("events", name) for name in self.options.events))
        columns = dict.fromkeys(name for table in tables for name in self.tables.columns(table))
        listed = (("variables", name) for name in self.options.variables)
        for option, name in (*self.options.renamed().items(), *listed):
            if loosely(name) not in map(loosely, columns):
                raise InputError(
                    f'The option {option} names "{name}", which is not among the columns: '
                    f"{', '.join(columns)}."
                )
        stay_columns = self.tables.columns(self._stay_table)
        for name, events in self._events.items():
            if "offset" not in events.fields and "admitted_at" not in self._stay_fields:
                raise InputError(
                    f"The table {name} has times, so {self._stay_table} needs the time of ICU "
                    f"admission. {naming_advice('admitted_at', stay_columns)}"
                )


def _with_zones(stays: pa.Table) -> pa.Table:
    """Put a dataset's `utc_offset` back into its times of admission."""
    times, is_date, _ = stays["admitted_at"].flatten()
    admitted = pc.make_struct(times, is_date, stays["utc_offset"], field_names=WRITTEN_TIME.names)
    return stays.drop_columns(["admitted_at", "utc_offset"]).append_column("admitted_at", admitted)
