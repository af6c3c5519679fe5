"""Named tables with explicit column types, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Final, TypeAlias

import pyarrow as pa

# Types are always given, since guessing corrupts ids and codes.
Columns: TypeAlias = Mapping[str, pa.DataType]

TEXT: Final = pa.string()
# Text with few distinct values: codes, units, and ids in long tables.
CODE: Final = pa.dictionary(pa.int32(), pa.string())
INTEGER: Final = pa.int64()
NUMBER: Final = pa.float64()
# A time with a zone becomes UTC, one without is taken as written, and a date is its midnight.
TIME: Final = pa.timestamp("us")
# A TIME with what its cell claims. `is_date` marks a date alone, which stands for any moment of
# that day. `utc_offset` is the minutes by which its zone is ahead of UTC, or null if it has none.
WRITTEN_TIME: Final = pa.struct(
    [("time", TIME), ("is_date", pa.bool_()), ("utc_offset", pa.int16())]
)
# A column of results may hold words beside its numbers. A bound such as <0.01 has both fields.
RESULT: Final = pa.struct([("number", NUMBER), ("text", CODE)])
# A column that is passed on as it is stored, and so cannot be refused. A text file's is bytes.
AS_STORED: Final = pa.null()


class Tables(ABC):
    """A folder, archive or database. Table and column names are given in lower case."""

    @abstractmethod
    def names(self) -> Collection[str]:
        """List the tables that are there."""

    @abstractmethod
    def columns(self, table: str) -> Collection[str]:
        """List a table's columns. A missing table is an InputError."""

    @abstractmethod
    def parts(self, table: str) -> list[str]:
        """Name the pieces of a table that can be read apart, such as its files."""

    @abstractmethod
    def batches(
        self, table: str, columns: Columns, optional: Columns | None = None, part: str | None = None
    ) -> Iterator[pa.Table]:
        """Stream a table, or one of its parts. An `optional` column that is absent is null."""

    @abstractmethod
    def fingerprint(self, tables: Collection[str] | None = None) -> str | None:
        """Return text that changes when `tables` (or any) do, or None if that cannot be told."""

    def others(self, tables: Collection[str]) -> Collection[str]:
        """Name what is there besides `tables`, as its user knows it: files, or tables."""
        return [name for name in self.names() if name not in tables]

    def in_schema(self, name: str | None) -> "Tables":
        """Return another schema of the same database, as of the same moment. Files have none."""
        return self

    def narrowed(self, column: str, values: Collection[int] | Collection[str]) -> "Tables":
        """Return a view that may skip the rows whose `column` is not among `values`.

        A database filters in its queries. Files do not, so the caller still filters. A `range`
        becomes a comparison, so it may be of any length.
        """
        return self

    def during(
        self, column: str, first: datetime | None = None, last: datetime | None = None
    ) -> "Tables":
        """Return a view that may skip the rows whose time is before `first` or after `last`.

        A row with no time is kept. As with `narrowed`, the caller still filters.
        """
        return self

    def read(self, table: str, columns: Columns, optional: Columns | None = None) -> pa.Table:
        """Return a whole table."""
        empty = pa.schema({**columns, **(optional or {})}).empty_table()
        batches = [empty, *self.batches(table, columns, optional)]
        return pa.concat_tables(batches, promote_options="default")

    def close(self) -> None:  # noqa: B027 (a folder holds nothing open)
        """Release connections and temporary files."""
