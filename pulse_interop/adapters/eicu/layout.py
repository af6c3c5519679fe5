"""What eICU's tables share: a stay, times in minutes from its start, and items known by name."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.columns import Column, constant, prefixed, record_ids
from pulse_interop.tables.base import INTEGER, Columns, Tables

STAY: Final = "patientunitstayid"


@dataclass(frozen=True)
class EventTable:
    """A table, the columns wanted of it besides the stay, and how its rows become records."""

    name: str
    # The column of its rows' ids.
    key: str
    columns: Columns
    convert: Callable[[pa.Table], Iterable[pa.Table]]

    def records(self, tables: Tables, piece: str) -> Iterator[pa.Table]:
        wanted = {STAY: INTEGER, **self.columns}
        for rows in tables.batches(self.name, wanted, {self.key: INTEGER}, piece):
            yield from self.convert(rows.append_column("record", record_ids(rows[self.key])))


def days(minutes: Column) -> Column:
    return pc.divide(minutes, 24.0 * 60)


def unless_zero(minutes: Column) -> Column:
    """eICU writes 0 for a start or stop time that is unknown."""
    return pc.if_else(pc.equal(minutes, 0), None, minutes)


def entries(rows: pa.Table, kind: str, at: str, entered: str | None = None) -> dict[str, Column]:
    """Return who, when and what kind, given the names of the columns of minutes."""
    known = {"known_offset": days(rows[entered])} if entered else {}
    return {
        "stay_id": rows[STAY],
        "record": rows["record"],
        "offset": days(rows[at]),
        **known,
        "kind": constant(kind, len(rows)),
    }


def named(table: str, names: Column) -> dict[str, Column]:
    """Return the `code` and `label` of a table's items."""
    return {"code": prefixed(f"eicu/{table}/", names), "label": names}
