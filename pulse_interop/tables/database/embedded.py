"""Databases that are one file."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any, Final

import adbc_driver_sqlite
import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_manager import AdbcConnection
from adbc_driver_manager import Error as AdbcError

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.database import filters
from pulse_interop.tables.database.adbc import ArrowReader, adbc_rows, as_sql, release
from pulse_interop.tables.database.general import GeneralReader
from pulse_interop.tables.database.reader import Declared, first_line

_BATCH_ROWS: Final = 50_000
_DUCKDB_NUMBER: Final = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*")


class _DatabaseFile(ArrowReader):
    def __init__(self, path: Path) -> None:
        self._path = path
        # Recent writes lie in a log beside the file.
        files = (Path(f"{path.resolve()}{log}") for log in ("", "-wal", ".wal"))
        states = {str(file): file.stat() for file in files if file.exists()}
        self._state = {name: (s.st_size, s.st_mtime_ns) for name, s in states.items() if s.st_size}

    def default_schema(self) -> str:
        return "main"

    def fingerprint(self, tables: Sequence[sa.TableClause]) -> object:
        return self._state

    def _unreadable(self, problem: str) -> InputError:
        return InputError(f"{self._path} cannot be read as a database: {problem}.")


class DuckDB(_DatabaseFile):
    """SQLAlchemy has no dialect for it. Its lock keeps writers out for as long as it is open."""

    def __init__(self, path: Path) -> None:
        import duckdb

        super().__init__(path)
        self._errors = (duckdb.Error, pa.ArrowInvalid, OSError)
        # It only scans, so it needs little memory, and it must never download an extension.
        settings: dict[str, Any] = {
            "memory_limit": "256MB",
            "threads": 1,
            "autoinstall_known_extensions": False,
        }
        try:
            self._connection = duckdb.connect(path, read_only=True, config=settings)
            self._catalogue = self._connection.sql("SHOW ALL TABLES").fetchall()
        except self._errors as error:
            raise self._unreadable(first_line(error)) from error
        self.label, self.catalog = str(path), path.stem

    def schemas(self) -> list[str]:
        return sorted({"main", *(schema for _, schema, *_ in self._catalogue)})

    def tables(self, schema: str | None) -> list[str]:
        return [name for _, holder, name, *_ in self._catalogue if holder == schema]

    def columns(self, table: sa.TableClause) -> dict[str, Declared]:
        return {
            column: _duckdb_type(kind)
            for _, schema, name, columns, kinds, *_ in self._catalogue
            if (schema, name) == (table.schema, table.name)
            for column, kind in zip(columns, kinds, strict=True)
        }

    def rows(self, query: sa.Select[Any], part: str | None) -> Iterator[pa.Table]:
        try:
            with closing(self._connection.cursor()) as cursor:
                reader = cursor.sql(as_sql(query)).to_arrow_reader(_BATCH_ROWS)
                yield from (pa.Table.from_batches([batch]) for batch in reader)
        except self._errors as error:
            raise self._unreadable(first_line(error)) from error

    def close(self) -> None:
        self._connection.close()


def _duckdb_type(name: str) -> Declared:
    if name.startswith(("DATE", "TIMESTAMP")):
        return sa.DateTime()
    return sa.Numeric() if _DUCKDB_NUMBER.fullmatch(name) else sa.Text()


class SQLite(_DatabaseFile, GeneralReader):
    """A snapshot belongs to one connection, so threads take turns on it, batch by batch."""

    def __init__(self, path: Path) -> None:
        _DatabaseFile.__init__(self, path)
        address = f"{path.resolve().as_uri()}?mode=ro"
        engine = sa.create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(address, uri=True, check_same_thread=False),
            poolclass=sa.NullPool,
        )
        GeneralReader.__init__(self, engine, engine.url)
        self.label = str(path)
        try:
            # A process has one lock on a file, so both connections must keep theirs until the end.
            self._first.exec_driver_sql("BEGIN")
            self.tables("main")
            self._driver = adbc_driver_sqlite.connect(address)
            self._connection = AdbcConnection(self._driver)
            self._connection.set_autocommit(False)
            list(adbc_rows(self._connection, "PRAGMA schema_version"))
        except AdbcError as error:
            raise self._unreadable(first_line(error)) from error

    def columns(self, table: sa.TableClause) -> dict[str, Declared]:
        # Its times are text in any spelling, which cannot be compared.
        return {
            name: sa.Text() if isinstance(declared, sa.Date | sa.DateTime) else declared
            for name, declared in super().columns(table).items()
        }

    def readable(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        # A column may mix types, whatever it declares, and ADBC would go by its first rows.
        exact = sa.case((sa.func.typeof(column) == "real", sa.func.quote(column)), else_=column)
        return sa.func.coalesce(exact.cast(sa.Text), "")

    def among(
        self, column: sa.ColumnElement[Any], values: filters.Values
    ) -> list[sa.ColumnElement[bool]]:
        # A column with no declared type converts no literal.
        needs_cast = isinstance(next(iter(values), ""), int) and not filters.holds_numbers(column)
        return super().among(column.cast(sa.Integer) if needs_cast else column, values)

    def rows(self, query: sa.Select[Any], part: str | None) -> Iterator[pa.Table]:
        size = {"adbc.sqlite.query.batch_rows": _BATCH_ROWS}
        batches = adbc_rows(self._connection, as_sql(query), **size)
        try:
            while True:
                with self._turn:
                    batch = next(batches, None)
                if batch is None:
                    return
                yield batch
        except (AdbcError, pa.ArrowInvalid, OSError) as error:
            raise self._unreadable(first_line(error)) from error

    def close(self) -> None:
        release(self._connection, self._driver)
        super().close()

    def _recoverable(self) -> AbstractContextManager[object]:
        return nullcontext()

    _unreachable = _refused = _broke_off = _DatabaseFile._unreadable
