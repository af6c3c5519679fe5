"""Tables in PostgreSQL, SQLite or DuckDB: read-only, as of one moment, and as Arrow."""

from collections.abc import Collection, Iterator
from copy import copy
from pathlib import Path
from typing import Self

import pyarrow as pa
import sqlalchemy as sa

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.base import Columns, Tables
from pulse_interop.tables.cells import typed_table
from pulse_interop.tables.database.engine import Engine
from pulse_interop.tables.header import locate_columns
from pulse_interop.tables.spelling import Spelling
from pulse_interop.tables.streams import joined, prefetched

_SQLITE_HEADER = b"SQLite format 3\0"


class Database(Tables):
    """One schema of a database, named by a SQLAlchemy URL or by its file."""

    def __init__(self, url: str, schema: str | None = None, dates: str | None = None) -> None:
        self._dates = Spelling(dates).dates
        self._filters: dict[str, Collection[int] | Collection[str]] = {}
        self._engine = _connect(url)
        try:
            self._schema, self._tables = self._find_tables(schema)
        except InputError:
            self.close()
            raise

    def _find_tables(self, schema: str | None) -> tuple[str, dict[str, str]]:
        schemas = self._engine.schemas()
        wanted = schema or self._engine.default_schema()
        alike = (name for name in schemas if name.lower() == wanted.lower())
        found = wanted if wanted in schemas else next(alike, None)
        if found is None:
            raise InputError(
                f'{self._engine.label} has no schema "{wanted}". It has: {", ".join(schemas)}.'
            )
        # Of two names that differ only in case, the lower-case one sorts last and wins.
        return found, {name.lower(): name for name in sorted(self._engine.tables(found))}

    def names(self) -> Collection[str]:
        return sorted(self._tables)

    def columns(self, table: str) -> Collection[str]:
        return [name.lower() for name in self._engine.columns(self._table(table))]

    def parts(self, table: str) -> list[str]:
        return self._engine.parts(self._table(table))

    def in_schema(self, name: str | None) -> Self:
        view = copy(self)
        view._schema, view._tables = self._find_tables(name)
        return view

    def narrowed(self, column: str, values: Collection[int] | Collection[str]) -> Self:
        view = copy(self)
        view._filters = {**self._filters, column: values}
        return view

    def batches(
        self, table: str, columns: Columns, optional: Columns | None = None, part: str | None = None
    ) -> Iterator[pa.Table]:
        source = self._table(table)
        place = f"Table {source.fullname} of {self._engine.label}"
        types = self._engine.columns(source)
        stored = list(types)
        query = sa.select().select_from(source)
        for name, position in locate_columns(stored, columns, optional or {}, place).items():
            column = self._engine.readable(_column(stored[position]), types[stored[position]])
            query = query.add_columns(column.label(name))
        for name, position in locate_columns(stored, {}, self._filters, place).items():
            values = list(self._filters[name])
            query = query.where(self._engine.among(_column(stored[position]), values))

        wanted, spelling = {**columns, **(optional or {})}, Spelling(self._dates)
        rows = prefetched(joined(self._engine.rows(query, part)))
        return (typed_table(batch, wanted, place, spelling) for batch in rows)

    def fingerprint(self, tables: Collection[str] | None = None) -> str | None:
        chosen = [name for name in self.names() if tables is None or name in tables]
        state = self._engine.fingerprint([self._table(name) for name in chosen])
        return repr((self._engine.label, self._schema, chosen, state))

    def close(self) -> None:
        self._engine.close()

    def _table(self, name: str) -> sa.TableClause:
        if name not in self._tables:
            others = [schema for schema in self._engine.schemas() if schema != self._schema]
            advice = f" To read another ({', '.join(others[:20])}), add --set schema=NAME."
            raise InputError(
                f'Schema "{self._schema}" of {self._engine.label} has no table {name}. It has: '
                f"{', '.join(sorted(self._tables)[:40]) or 'no tables'}.{advice if others else ''}"
            )
        table, schema = (sa.quoted_name(part, True) for part in (self._tables[name], self._schema))
        return sa.table(table, schema=schema)


def _column(name: str) -> sa.ColumnClause[object]:
    return sa.column(sa.quoted_name(name, True))


def _connect(location: str) -> Engine:
    if "://" in location:
        url = _parse(location)
        backend = url.get_backend_name()
        if backend in ("postgresql", "postgres"):
            from pulse_interop.tables.database.postgres import Postgres

            return Postgres(url)
        if backend not in ("sqlite", "duckdb"):
            raise InputError(
                f"{backend}:// is not a database that can be read. Give a postgresql://, sqlite:// "
                "or duckdb:// URL, or export the tables as CSV or Parquet files."
            )
        location = url.database or ""

    from pulse_interop.tables.database.embedded import DuckDB, SQLite

    path = Path(location)
    try:
        with path.open("rb") as file:
            is_sqlite = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError as error:
        raise InputError(f"The database file {path} cannot be read: {error.strerror}.") from error
    return SQLite(path) if is_sqlite else DuckDB(path)


def _parse(location: str) -> sa.URL:
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # Raised out here, since the parser's error may quote the password. A second @ puts the rest
    # of a password into the host's name.
    if url is None or "@" in f"{url.host}{url.database if url.host else ''}":
        raise InputError(
            "The database URL is malformed. Write postgresql://USER@HOST:PORT/DATABASE, and give "
            "the password in PGPASSWORD or ~/.pgpass. In a URL, write @ in a password as %40."
        )
    return url
