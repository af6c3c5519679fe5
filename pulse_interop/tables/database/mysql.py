"""Where MySQL and MariaDB need more than the general reader does."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, Final

import pyarrow as pa
import pyarrow.csv as arrow_csv
import sqlalchemy as sa
from sqlalchemy.dialects.mysql import BIT

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.database.general import GeneralReader, partitions
from pulse_interop.tables.database.reader import Declared

DIALECTS: Final = ("mysql", "mariadb")

_GRANTED_COLUMNS: Final = sa.table(
    "columns",
    *map(sa.column, ("table_schema", "table_name", "column_name", "data_type", "ordinal_position")),
    schema="information_schema",
)
_PRINTABLE: Final = (sa.Integer, sa.Numeric, sa.Float, sa.String, sa.Date, sa.DateTime)
# As the server's QUOTE writes a value.
_QUOTED: Final = arrow_csv.ParseOptions(
    quote_char="'", double_quote=False, escape_char="\\", newlines_in_values=True
)


class MySQL(GeneralReader):
    def tables(self, schema: str | None) -> list[str]:
        if schema is None:
            raise InputError(
                f"{self.label} names no database. End the URL with / and one of: "
                f"{', '.join(self.schemas())}."
            )
        return super().tables(schema)

    def readable(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        # Flags are often kept as bits, which would arrive as bytes.
        return column.cast(sa.Integer) if isinstance(column.type, BIT) else column

    def _declared(self, table: sa.TableClause) -> dict[str, Declared]:
        try:
            return super()._declared(table)
        except sa.exc.SQLAlchemyError:
            if self._first.invalidated:
                raise
        # A table is described only to an account that may read all of it.
        listed = _GRANTED_COLUMNS.c
        rows = self._first.execute(
            sa.select(listed.column_name, listed.data_type)
            .where(listed.table_schema == table.schema, listed.table_name == table.name)
            .order_by(listed.ordinal_position)
        )
        types = self._engine.dialect.ischema_names  # type: ignore[attr-defined]
        return {name: types.get(kind, sa.Text)() for name, kind in rows}

    def _fetched(self, connection: sa.Connection, query: sa.Select[Any]) -> Iterator[pa.Table]:
        # By default, the server hangs up on a reader that is busy for a minute.
        connection.exec_driver_sql("SET SESSION net_write_timeout = 86400")
        columns = query.selected_columns
        is_printable = all(isinstance(column.type, _PRINTABLE) for column in columns)
        return (self._as_lines if is_printable else super()._fetched)(connection, query)

    def _as_lines(self, connection: sa.Connection, query: sa.Select[Any]) -> Iterator[pa.Table]:
        """Fetch each row as one line of CSV, since the driver's time goes by the cell."""
        names = query.selected_columns.keys()
        cells = (sa.func.quote(column.cast(sa.Text)) for column in query.selected_columns)
        line = sa.func.concat_ws(sa.literal_column("','"), *cells)
        types = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=["NULL"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        with closing(
            partitions(connection, query.with_only_columns(line), scalars=True)
        ) as batches:
            for lines in batches:
                if None in lines:
                    raise self._refused("a row is longer than the server's max_allowed_packet")
                text = "\n".join([*lines, ""]).encode()
                whole = arrow_csv.ReadOptions(
                    column_names=names, block_size=len(text), use_threads=False
                )
                yield arrow_csv.read_csv(pa.BufferReader(text), whole, _QUOTED, types)
