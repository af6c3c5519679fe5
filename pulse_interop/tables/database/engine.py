"""What differs from one kind of database to another."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, Final

import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_manager import AdbcConnection, AdbcDatabase, AdbcStatement
from sqlalchemy.dialects.postgresql.base import PGDialect

WHOLE: Final = "all"

# All three engines quote as PostgreSQL does. With named parameters, a % in a name stays single.
_DIALECT: Final = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]


class Engine(ABC):
    """An open database. All its rows are as they stood on opening, from whichever thread."""

    # Names the database in messages, and so holds no password.
    label: str

    @abstractmethod
    def schemas(self) -> list[str]: ...

    def default_schema(self) -> str:
        return "main"

    @abstractmethod
    def tables(self, schema: str) -> list[str]:
        """List a schema's tables and views."""

    @abstractmethod
    def columns(self, table: sa.TableClause) -> dict[str, str]:
        """Return each column's declared type."""

    def parts(self, table: sa.TableClause) -> list[str]:
        return [WHOLE]

    def readable(self, column: sa.ColumnElement[Any], declared: str) -> sa.ColumnElement[Any]:
        """Select a column in a form that reaches Arrow unharmed."""
        return column

    def among(self, column: sa.ColumnElement[Any], values: list[Any]) -> sa.ColumnElement[bool]:
        # A quoted literal takes the column's type, so ids that were loaded as text match too.
        return column.in_([str(value) for value in values]) if values else sa.false()

    @abstractmethod
    def rows(self, query: sa.Select[Any], part: str | None) -> Iterator[pa.Table]:
        """Stream a query's result over a table, or over one of its parts."""

    @abstractmethod
    def fingerprint(self, tables: Sequence[sa.TableClause]) -> object:
        """Return something whose repr changes when `tables` do."""

    @abstractmethod
    def close(self) -> None: ...


def as_sql(query: sa.ClauseElement) -> str:
    return str(query.compile(dialect=_DIALECT, compile_kwargs={"literal_binds": True}))


def adbc_rows(connection: AdbcConnection, sql: str, **options: int) -> Iterator[pa.Table]:
    """Stream a query through ADBC's low-level API, which does not import pandas."""
    with closing(AdbcStatement(connection)) as statement:
        statement.set_options(**options)
        statement.set_sql_query(sql)
        with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
            yield from (pa.Table.from_batches([batch]) for batch in reader)


def release(*handles: AdbcConnection | AdbcDatabase) -> None:
    # ADBC refuses while an abandoned stream uses a handle. Both go when that one is collected.
    with suppress(RuntimeError):
        for handle in handles:
            handle.close()


def first_line(error: Exception) -> str:
    """Return what a driver's message says, without the query or advice that follows it."""
    return str(error).strip().partition("\n")[0].rstrip(".")
