"""The fast path: databases that hand over their rows as Arrow, with no Python object for a cell."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, Final

import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_manager import AdbcConnection, AdbcDatabase, AdbcStatement
from sqlalchemy.dialects.postgresql.base import PGDialect

from pulse_interop.tables.database import filters
from pulse_interop.tables.database.reader import Reader

# All three quote as PostgreSQL does. With named parameters, a % in a name stays single.
_DIALECT: Final = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]
# A dialect that has never connected would double each backslash, as old servers needed.
_DIALECT._backslash_escapes = False


class ArrowReader(Reader):
    """PostgreSQL, SQLite or DuckDB. All its rows are as they stood on opening."""

    def identifier(self, name: str) -> str:
        # Each has reserved words of its own.
        return sa.quoted_name(name, True)

    def among(
        self, column: sa.ColumnElement[Any], values: filters.Values
    ) -> list[sa.ColumnElement[bool]]:
        return [filters.in_one(column, values)]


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
