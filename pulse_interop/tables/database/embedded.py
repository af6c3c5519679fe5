"""Databases that are one file."""

import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Final

import adbc_driver_sqlite
import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_manager import AdbcConnection
from adbc_driver_manager import Error as AdbcError

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.database.engine import Engine, adbc_rows, as_sql, first_line, release

_BATCH_ROWS: Final = 50_000


class _DatabaseFile(Engine):
    def __init__(self, path: Path) -> None:
        self.label = str(path)
        # Recent writes lie in a log beside the file.
        files = (Path(f"{path.resolve()}{log}") for log in ("", "-wal", ".wal"))
        states = {str(file): file.stat() for file in files if file.exists()}
        self._state = {name: (s.st_size, s.st_mtime_ns) for name, s in states.items() if s.st_size}

    def fingerprint(self, tables: Sequence[sa.TableClause]) -> object:
        return self._state

    @abstractmethod
    def rows(self, query: sa.ClauseElement, part: str | None) -> Iterator[pa.Table]:
        """Run any statement."""

    def _ask(self, sql: str, **parameters: object) -> list[Any]:
        texts = [sa.bindparam(name, value, sa.Text) for name, value in parameters.items()]
        batches = self.rows(sa.text(sql).bindparams(*texts), None)
        return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]

    def _failure(self, error: Exception) -> InputError:
        return InputError(f"{self.label} cannot be read as a database: {first_line(error)}.")


class DuckDB(_DatabaseFile):
    """Its lock keeps writers out for as long as it is open."""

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
        except self._errors as error:
            raise self._failure(error) from error

    def schemas(self) -> list[str]:
        sql = "SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()"
        return [name for (name,) in self._ask(sql)]

    def tables(self, schema: str) -> list[str]:
        sql = "SELECT table_name FROM information_schema.tables WHERE table_schema = :schema"
        return [name for (name,) in self._ask(sql, schema=schema)]

    def columns(self, table: sa.TableClause) -> dict[str, str]:
        sql = (
            "SELECT column_name, data_type FROM information_schema.columns "
            "WHERE table_schema = :schema AND table_name = :name ORDER BY ordinal_position"
        )
        return dict(self._ask(sql, schema=table.schema, name=table.name))

    def readable(self, column: sa.ColumnElement[Any], declared: str) -> sa.ColumnElement[Any]:
        # As text, the 4-byte float 7.4 stays 7.4.
        return column.cast(sa.Text) if declared == "FLOAT" else column

    def rows(self, query: sa.ClauseElement, part: str | None) -> Iterator[pa.Table]:
        try:
            with closing(self._connection.cursor()) as cursor:
                reader = cursor.sql(as_sql(query)).to_arrow_reader(_BATCH_ROWS)
                yield from (pa.Table.from_batches([batch]) for batch in reader)
        except self._errors as error:
            raise self._failure(error) from error

    def close(self) -> None:
        self._connection.close()


class SQLite(_DatabaseFile):
    """A snapshot belongs to one connection, so threads take turns on it, batch by batch."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._turn = threading.Lock()
        try:
            self._driver = adbc_driver_sqlite.connect(f"{path.resolve().as_uri()}?mode=ro")
            self._connection = AdbcConnection(self._driver)
            self._connection.set_autocommit(False)
        except AdbcError as error:
            raise self._failure(error) from error

    def schemas(self) -> list[str]:
        return ["main"]

    def tables(self, schema: str) -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        return [name for (name,) in self._ask(sql)]

    def columns(self, table: sa.TableClause) -> dict[str, str]:
        return dict(self._ask("SELECT name, type FROM pragma_table_info(:name)", name=table.name))

    def readable(self, column: sa.ColumnElement[Any], declared: str) -> sa.ColumnElement[Any]:
        # A column may mix types, whatever it declares, and ADBC would go by its first rows.
        exact = sa.case((sa.func.typeof(column) == "real", sa.func.quote(column)), else_=column)
        return sa.func.coalesce(exact.cast(sa.Text), "")

    def among(self, column: sa.ColumnElement[Any], values: list[Any]) -> sa.ColumnElement[bool]:
        # A column with no declared type converts no literal.
        numeric = values and isinstance(values[0], int)
        return column.cast(sa.Integer).in_(values) if numeric else super().among(column, values)

    def rows(self, query: sa.ClauseElement, part: str | None) -> Iterator[pa.Table]:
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
            raise self._failure(error) from error

    def close(self) -> None:
        release(self._connection, self._driver)
