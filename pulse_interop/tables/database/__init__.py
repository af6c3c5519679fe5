"""Tables in a SQL database, only ever read, and streamed as Arrow."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.base import AS_STORED, NUMBER, RESULT, TEXT, Columns, Tables
from pulse_interop.tables.cells import typed_table
from pulse_interop.tables.database import filters
from pulse_interop.tables.database.connect import connect
from pulse_interop.tables.database.filters import Values
from pulse_interop.tables.database.reader import Reader
from pulse_interop.tables.header import locate_columns
from pulse_interop.tables.spelling import Spelling
from pulse_interop.tables.streams import joined, prefetched


def open_database(location: object, schema: str | None, spelling: Spelling) -> "Database":
    if not isinstance(location, str | Path | sa.URL | sa.Engine):
        raise InputError(
            "Give a path, a URL, an SQLAlchemy engine or a dict of frames, "
            f"not a {type(location).__name__}."
        )
    reader = connect(str(location) if isinstance(location, Path) else location)
    return Database(reader, schema, spelling)


class Database(Tables):
    """One schema of a database."""

    def __init__(self, reader: Reader, schema: str | None, spelling: Spelling) -> None:
        self._reader, self._spelling = reader, spelling
        self._listed = cache(reader.tables)
        self._filters: dict[str, Values] = {}
        self._periods: dict[str, tuple[datetime | None, datetime | None]] = {}
        try:
            self._schema = self._find_schema(schema)
        except InputError:
            self.close()
            raise

    def names(self) -> Collection[str]:
        return sorted(self._tables)

    def columns(self, table: str) -> Collection[str]:
        return [name.lower() for name in self._reader.columns(self._table(table))]

    def parts(self, table: str) -> list[str]:
        return self._reader.parts(self._table(table))

    def in_schema(self, name: str | None) -> Self:
        view = copy(self)
        view._schema = self._find_schema(name)
        return view

    def narrowed(self, column: str, values: Values) -> Self:
        view = copy(self)
        fewer = min(values, self._filters.get(column, values), key=len)
        view._filters = {**self._filters, column: fewer}
        return view

    def during(
        self, column: str, first: datetime | None = None, last: datetime | None = None
    ) -> Self:
        view = copy(self)
        view._periods = {**self._periods, column: (first, last)}
        return view

    def batches(
        self, table: str, columns: Columns, optional: Columns | None = None, part: str | None = None
    ) -> Iterator[pa.Table]:
        source = self._table(table)
        place = f"Table {source.fullname} of {self._reader.label}"
        declared = self._reader.columns(source)
        stored = [sa.column(self._reader.identifier(name), declared[name]) for name in declared]

        def located(required: Collection[str], others: Collection[str]) -> dict[str, Any]:
            positions = locate_columns(list(declared), required, others, place)
            return {name: stored[position] for name, position in positions.items()}

        chosen = located(columns, optional or {})
        # With no wanted column there, the first one still counts the rows.
        selected = map(self._reader.readable, chosen.values() or stored[:1])
        query = sa.select(*(one.label(f"c{number}") for number, one in enumerate(selected)))
        conditions = [
            self._reader.among(column, self._filters[name])
            for name, column in located((), self._filters).items()
        ]
        for name, column in located((), self._periods).items():
            query = query.where(filters.during(column, *self._periods[name]))
        queries = [query.select_from(source).where(*each) for each in product(*conditions)]
        wanted, spelling = {**columns, **(optional or {})}, replace(self._spelling)

        def typed(rows: pa.Table) -> pa.Table:
            cells = {
                name: _restored(values, chosen[name], wanted[name])
                for name, values in zip(chosen, rows.columns, strict=False)
            }
            return typed_table(pa.table(cells) if cells else rows, wanted, place, spelling)

        found = (rows for query in queries for rows in self._reader.rows(query, part))
        return joined(map(typed, prefetched(found, ahead=4)))

    def fingerprint(self, tables: Collection[str] | None = None) -> str | None:
        chosen = [name for name in self.names() if tables is None or name in tables]
        state = self._reader.fingerprint([self._table(name) for name in chosen])
        return None if state is None else repr((self._reader.label, self._schema, chosen, state))

    def close(self) -> None:
        self._reader.close()

    @property
    def _tables(self) -> dict[str, str]:
        # Of two names that differ only in case, the lower-case one sorts last and wins.
        return {name.lower(): name for name in sorted(self._listed(self._schema))}

    def _find_schema(self, given: str | None) -> str | None:
        if not given:
            return self._reader.default_schema()
        schemas = self._reader.schemas()
        spellings = (given.lower(), given.lower().removeprefix(f"{self._reader.catalog}.".lower()))
        alike = (name for name in schemas if name.lower() in spellings)
        if found := given if given in schemas else next(alike, None):
            return found
        # The dialects of SQL Server, Snowflake and BigQuery reach into other catalogs.
        with suppress(InputError):
            if "." in given and self._reader.tables(given):
                return given
        raise InputError(
            f'{self._reader.label} has no schema "{given}". It has: {", ".join(schemas)}.'
        )

    def _table(self, name: str) -> sa.TableClause:
        if name not in self._tables:
            others = [schema for schema in self._reader.schemas() if schema != self._schema]
            advice = f" To read another ({', '.join(others[:20])}), add --set schema=NAME."
            raise InputError(
                f'Schema "{self._schema}" of {self._reader.label} has no table {name}. It has: '
                f"{', '.join(sorted(self._tables)[:40]) or 'no tables'}.{advice if others else ''}"
            )
        identifier = self._reader.identifier
        schema = self._schema and identifier(self._schema)
        return sa.table(identifier(self._tables[name]), schema=schema)


def _restored(
    values: pa.ChunkedArray, column: sa.ColumnElement[Any], wanted: pa.DataType
) -> pa.ChunkedArray:
    """Undo what a column's way out of the database did to its type."""
    with suppress(pa.ArrowException):
        # A driver's types may differ from batch to batch.
        if wanted == AS_STORED:
            return values.cast(pa.binary() if pa.types.is_binary(values.type) else TEXT)
        # A stored 1.250 is no thousand, whatever the columns that hold text show.
        if values.type == TEXT and wanted in (NUMBER, RESULT) and filters.holds_numbers(column):
            return pc.if_else(pc.equal(values, ""), None, values).cast(NUMBER)
    return values
