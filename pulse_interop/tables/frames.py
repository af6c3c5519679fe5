"""Tables held in memory."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.base import Columns, Tables
from pulse_interop.tables.cells import typed_table
from pulse_interop.tables.header import locate_columns
from pulse_interop.tables.spelling import Spelling


class Frames(Tables):
    """pandas, Polars or Arrow tables by name."""

    def __init__(self, frames: Mapping[str, Any], spelling: Spelling) -> None:
        self._tables = {str(name).lower(): _arrow(frame, name) for name, frame in frames.items()}
        self._spelling = spelling

    def names(self) -> Collection[str]:
        return list(self._tables)

    def columns(self, table: str) -> Collection[str]:
        return [name.strip().lower() for name in self._table(table).column_names]

    def parts(self, table: str) -> list[str]:
        return [table]

    def batches(
        self, table: str, columns: Columns, optional: Columns | None = None, part: str | None = None
    ) -> Iterator[pa.Table]:
        frame, label = self._table(table), f"The frame {table}"
        positions = locate_columns(frame.column_names, columns, optional or {}, label)
        yield typed_table(
            frame.select(list(positions.values())).rename_columns(list(positions)),
            {**columns, **(optional or {})},
            lambda row: f"{label}, row {row + 1}",
            replace(self._spelling),
        )

    def fingerprint(self, tables: Collection[str] | None = None) -> None:
        return None

    def _table(self, table: str) -> pa.Table:
        if table not in self._tables:
            raise InputError(f'There is no frame "{table}". Given: {", ".join(self._tables)}.')
        return self._tables[table]


def _arrow(frame: Any, name: str) -> pa.Table:
    if hasattr(frame, "select_dtypes"):
        # A pandas column of objects may mix numbers and text, which Arrow's cannot.
        mixed = [column for column, kind in frame.dtypes.items() if kind.name == "object"]
        frame = frame.astype(dict.fromkeys(mixed, "string"))
        frame = frame.reset_index(drop=not any(frame.index.names))
    try:
        return pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f'"{name}" is not a pandas, Polars or Arrow table ({error}).') from error
