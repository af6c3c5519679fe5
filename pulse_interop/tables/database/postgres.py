"""PostgreSQL. psycopg holds a snapshot open, and each stream of rows joins it through ADBC."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, Final

import adbc_driver_postgresql
import psycopg
import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_manager import AdbcConnection, AdbcDatabase, AdbcStatement
from adbc_driver_manager import Error as AdbcError

from pulse_interop.schemas.errors import InputError, TransientError
from pulse_interop.tables.database.engine import (
    WHOLE,
    Engine,
    adbc_rows,
    as_sql,
    first_line,
    release,
)

# About a million measurements. Servers before version 14 cannot seek to a page.
PART_PAGES: Final = 16_384
_SEEKS_FROM_VERSION: Final = 140_000
_BATCH_BYTES: Final = 4 << 20

_BEGIN: Final = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    # The snapshot's owner idles while the others read, and a reader waits on a slow disk.
    "SET LOCAL idle_in_transaction_session_timeout = 0",
    "SET LOCAL statement_timeout = 0",
)
_NATIVE_TYPES: Final = frozenset(
    {"bool", "int2", "int4", "int8", "float8", "text", "varchar"}
    | {"date", "timestamp", "timestamptz"}
)
# The table and, if it is partitioned or inherited from, all the tables below it.
_FAMILY: Final = """
    WITH RECURSIVE family(oid) AS (
        SELECT %s::regclass::oid
        UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
    )
    SELECT relkind::text, relfilenode,
        pg_relation_size(oid) / current_setting('block_size')::int
    FROM pg_class JOIN family USING (oid) ORDER BY oid
"""


class Postgres(Engine):
    def __init__(self, url: sa.URL) -> None:
        address = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        self.label = str(address)
        settings: dict[str, Any] = {
            "application_name": "pulse-interop",
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", 10),
            "keepalives_idle": 30,
            "client_encoding": "UTF8",
            **url.translate_connect_args(username="user", database="dbname"),
            **url.query,
        }
        try:
            self._conninfo = psycopg.conninfo.make_conninfo(**settings)
            self._owner = psycopg.connect(self._conninfo, autocommit=True)
        except psycopg.Error as error:
            problem = re.sub(r"^.*(failed|FATAL): +", "", first_line(error))
        else:
            self._ask(";".join(_BEGIN))
            [(self._snapshot,)] = self._ask("SELECT pg_export_snapshot()")
            return
        # Raised out here, since psycopg's error carries the connection and its password.
        raise TransientError(
            f"Cannot connect to {self.label}: {problem}. Check the URL, the password (in "
            "PGPASSWORD or ~/.pgpass) and that the server can be reached from here."
        )

    def schemas(self) -> list[str]:
        own = "nspname !~ '^pg_' AND nspname <> 'information_schema'"
        return [name for (name,) in self._ask(f"SELECT nspname FROM pg_namespace WHERE {own}")]

    def default_schema(self) -> str:
        return str(self._ask("SELECT coalesce(current_schema(), 'public')")[0][0])

    def tables(self, schema: str) -> list[str]:
        found = self._ask(
            "SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "WHERE nspname = %s AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition",
            schema,
        )
        return [name for (name,) in found]

    def columns(self, table: sa.TableClause) -> dict[str, str]:
        return dict(
            self._ask(
                "SELECT attname, typname FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid "
                "WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
                _name(table),
            )
        )

    def parts(self, table: sa.TableClause) -> list[str]:
        """Cut a large table into ranges of pages, which the server reads with no index."""
        family = self._ask(_FAMILY, _name(table))
        pages = max(size for _, _, size in family)
        seeks = _is_stored(family) and self._owner.info.server_version >= _SEEKS_FROM_VERSION
        if pages <= PART_PAGES or not seeks:
            return [WHOLE]
        return [f"pages {first}-{first + PART_PAGES}" for first in range(0, pages, PART_PAGES)]

    def readable(self, column: sa.ColumnElement[Any], declared: str) -> sa.ColumnElement[Any]:
        # As text, the 4-byte float 7.4 stays 7.4, and a numeric arrives faster than in binary.
        return column if declared in _NATIVE_TYPES else column.cast(sa.Text)

    def rows(self, query: sa.Select[Any], part: str | None) -> Iterator[pa.Table]:
        if part and part != WHOLE:
            first, end = re.findall(r"\d+", part)
            address = sa.literal_column("ctid", sa.Text)
            query = query.where(address >= f"({first},0)", address < f"({end},0)")
        size = {"adbc.postgresql.batch_size_hint_bytes": _BATCH_BYTES}
        try:
            with closing(AdbcConnection(self._driver)) as connection:
                for command in (*_BEGIN, f"SET TRANSACTION SNAPSHOT '{self._snapshot}'"):
                    with closing(AdbcStatement(connection)) as statement:
                        statement.set_sql_query(command)
                        statement.execute_update()
                yield from adbc_rows(connection, as_sql(query), **size)
        except (AdbcError, pa.ArrowInvalid, OSError) as error:
            raise self._failure(error) from None

    @cached_property
    def _driver(self) -> AdbcDatabase:
        return adbc_driver_postgresql.connect(self._conninfo)

    def fingerprint(self, tables: Sequence[sa.TableClause]) -> object:
        return [(self.columns(table), self._state(table)) for table in tables]

    def _state(self, table: sa.TableClause) -> object:
        family = self._ask(_FAMILY, _name(table))
        if not _is_stored(family):
            # Nothing says which tables a view reads, so any write on the server counts.
            return self._ask("SELECT txid_current_snapshot()::text")
        # Each write stamps its rows with a new transaction id. The server's own counters would
        # spare this scan, but they lag behind and stand still on a replica.
        stamps = "count(*), sum(age(xmin)) - count(*) * age('3'::xid)::numeric"
        return family, self._ask(f"SELECT {stamps} FROM {_name(table)}")

    def close(self) -> None:
        if "_driver" in vars(self):
            release(self._driver)
        self._owner.close()

    def _ask(self, sql: str, *parameters: str) -> list[Any]:
        try:
            result = self._owner.execute(sql, parameters or None)
            return result.fetchall() if result.description else []
        except psycopg.Error as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> InputError:
        problem = re.sub(r"^.*(ERROR|FATAL): +|^.*\[libpq\] ", "", first_line(error))
        # Class 42 is a refused query, and 22 a value that cannot be read.
        if (getattr(error, "sqlstate", None) or "")[:2] in ("42", "22"):
            return InputError(f"{self.label} refused a query: {problem}.")
        return TransientError(
            f"Reading from {self.label} broke off: {problem}. Run the same command again to go on."
        )


def _name(table: sa.TableClause) -> str:
    return as_sql(sa.select(1).select_from(table)).partition("FROM ")[2]


def _is_stored(family: list[Any]) -> bool:
    return all(kind in "rpm" for kind, _, _ in family)
