"""PostgreSQL. psycopg holds a snapshot open, and each stream of rows joins it through ADBC."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import cached_property
from typing import Any, Final

import adbc_driver_postgresql
import psycopg
import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_manager import AdbcConnection, AdbcDatabase, AdbcStatement
from adbc_driver_manager import Error as AdbcError

from pulse_interop.tables.database.adbc import ArrowReader, adbc_rows, as_sql, release
from pulse_interop.tables.database.general import GeneralReader
from pulse_interop.tables.database.reader import WHOLE

# About a million measurements. Servers before version 14 cannot seek to a page.
PART_PAGES: Final = 16_384
_SEEKS_FROM_VERSION: Final = (14,)
_BATCH_BYTES: Final = 4 << 20

_SETTINGS: Final = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",
    # The snapshot's owner idles while the others read, and a reader waits on a slow disk.
    "SET LOCAL idle_in_transaction_session_timeout = 0",
    "SET LOCAL statement_timeout = 0",
    # Compiling a plain scan takes longer than reading a few patients' rows.
    "SET LOCAL jit = off",
)
_NATIVE_TYPES: Final = frozenset(
    {"BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "REAL", "DOUBLE_PRECISION"}
    | {"TEXT", "VARCHAR", "DATE", "TIMESTAMP"}
)
# How the table is stored and, if it is partitioned or inherited from, all the tables below it.
# A row's page and transaction can be read only in a stored table that is granted as a whole.
_STORAGE: Final = """
    WITH RECURSIVE family(oid) AS (
        SELECT %(table)s::regclass::oid
        UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
    )
    SELECT relkind IN ('r', 'p', 'm') AND has_table_privilege(%(table)s::regclass, 'SELECT'),
        relfilenode, pg_relation_size(oid) / current_setting('block_size')::int
    FROM pg_class JOIN family USING (oid) ORDER BY oid
"""


class Postgres(ArrowReader, GeneralReader):
    _password_advice = "the password (in PGPASSWORD or ~/.pgpass)"

    def __init__(self, url: sa.URL) -> None:
        self._settings: dict[str, Any] = {
            "application_name": "pulse-interop",
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 10),
            "keepalives_idle": 30,
            "client_encoding": "UTF8",
            **url.translate_connect_args(username="user", database="dbname"),
            **url.query,
        }
        engine = sa.create_engine("postgresql+psycopg://", connect_args=self._settings)
        super().__init__(engine, url.set(drivername="postgresql"))
        with self._failures():
            self._first.exec_driver_sql(";".join(_SETTINGS))
            self._snapshot = self._first.scalar(sa.select(sa.func.pg_export_snapshot()))

    def default_schema(self) -> str:
        return super().default_schema() or "public"

    def parts(self, table: sa.TableClause) -> list[str]:
        """Cut a large table into ranges of pages, which the server reads with no index."""
        shows_pages, _, sizes = zip(*self._storage(table), strict=True)
        seeks = (self._engine.dialect.server_version_info or ()) >= _SEEKS_FROM_VERSION
        if max(sizes) <= PART_PAGES or not (seeks and all(shows_pages)):
            return [WHOLE]
        return [f"pages {first}-{first + PART_PAGES}" for first in range(0, max(sizes), PART_PAGES)]

    def readable(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        # A numeric arrives faster as text than in binary.
        return column if type(column.type).__name__ in _NATIVE_TYPES else column.cast(sa.Text)

    def rows(self, query: sa.Select[Any], part: str | None) -> Iterator[pa.Table]:
        isolation, *others = _SETTINGS
        if part and part != WHOLE:
            first, end = (int(page) for page in re.findall(r"\d+", part))
            query = query.where(sa.text(f"ctid >= '({first},0)' AND ctid < '({end},0)'"))
        else:
            # The default suits spinning disks, and scans a whole table for 2% of its rows.
            others.append("SET LOCAL random_page_cost = 1.1")
        connection = None
        with suppress(AdbcError):
            connection = AdbcConnection(self._driver)
        if connection is None:
            yield from self._rows_in_turn(query)
            return
        size = {"adbc.postgresql.batch_size_hint_bytes": _BATCH_BYTES}
        joining = f"SET TRANSACTION SNAPSHOT '{self._snapshot}'"
        try:
            with closing(connection):
                for command in ("BEGIN", isolation, joining, *others):
                    with closing(AdbcStatement(connection)) as statement:
                        statement.set_sql_query(command)
                        statement.execute_update()
                yield from adbc_rows(connection, as_sql(query), **size)
        except (AdbcError, pa.ArrowInvalid, OSError) as error:
            # Class 42 is a refused query, and 22 a value that cannot be read.
            is_final = (getattr(error, "sqlstate", None) or "")[:2] in ("42", "22")
            raise (self._refused if is_final else self._broke_off)(self._problem(error)) from None

    def fingerprint(self, tables: Sequence[sa.TableClause]) -> object:
        return [(self.columns(table), self._state(table)) for table in tables]

    def close(self) -> None:
        if "_driver" in vars(self):
            release(self._driver)
        super().close()

    @cached_property
    def _driver(self) -> AdbcDatabase:
        return adbc_driver_postgresql.connect(psycopg.conninfo.make_conninfo(**self._settings))

    def _storage(self, table: sa.TableClause) -> Sequence[Any]:
        name = as_sql(sa.select(1).select_from(table)).partition("FROM ")[2]
        with self._first_connection() as connection:
            return connection.exec_driver_sql(_STORAGE, {"table": name}).all()

    def _state(self, table: sa.TableClause) -> object:
        storage = self._storage(table)
        with self._first_connection() as connection:
            if not all(shows_stamps for shows_stamps, _, _ in storage):
                # Nothing says which tables a view reads, so any write on the server counts.
                return connection.scalar(sa.select(sa.func.txid_current_snapshot().cast(sa.Text)))
            # Each write stamps its rows with a new transaction id. The server's own counters would
            # spare this scan, but they lag behind and stand still on a replica.
            stamps = sa.text("sum(age(xmin)) - count(*) * age('3'::xid)::numeric")
            query = sa.select(sa.func.count(), stamps).select_from(table)
            return storage, connection.execute(query).one()

    def _recoverable(self) -> AbstractContextManager[object]:
        return self._first.begin_nested()

    def _revive(self) -> None:
        """A new connection would not have the snapshot."""
