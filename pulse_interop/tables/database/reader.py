"""What differs from one kind of database to another."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Final, TypeAlias

import pyarrow as pa
import sqlalchemy as sa

from pulse_interop.tables.database import filters

WHOLE: Final = "all"

Declared: TypeAlias = sa.types.TypeEngine[Any]


class Reader(ABC):
    """An open database, which any thread may read."""

    # Names the database in messages, and so holds no password.
    label: str
    # The name that may stand before a schema's, as in `catalog.schema`.
    catalog: str | None = None

    @abstractmethod
    def schemas(self) -> list[str]: ...

    @abstractmethod
    def default_schema(self) -> str | None: ...

    @abstractmethod
    def tables(self, schema: str | None) -> list[str]:
        """List a schema's tables and views."""

    @abstractmethod
    def columns(self, table: sa.TableClause) -> dict[str, Declared]:
        """Return the declared type of each column that may be read."""

    def identifier(self, name: str) -> str:
        """Return a table's, column's or schema's name as a query needs it."""
        return name

    def parts(self, table: sa.TableClause) -> list[str]:
        return [WHOLE]

    def readable(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """Select a column in a form that reaches Arrow quickly and unharmed."""
        return column

    def among(
        self, column: sa.ColumnElement[Any], values: filters.Values
    ) -> list[sa.ColumnElement[bool]]:
        """Return a condition for each of the queries that it takes to select `values`."""
        return filters.in_portions(column, values)

    @abstractmethod
    def rows(self, query: sa.Select[Any], part: str | None) -> Iterator[pa.Table]:
        """Stream a query's result over a table, or over one of its parts."""

    def fingerprint(self, tables: Sequence[sa.TableClause]) -> object:
        """Return something whose repr changes when `tables` do, or None if nothing tells."""
        return None

    @abstractmethod
    def close(self) -> None: ...


def first_line(error: BaseException) -> str:
    """Return what a driver's message says, without the query or advice that follows it."""
    return str(error).strip().partition("\n")[0].rstrip(".")
