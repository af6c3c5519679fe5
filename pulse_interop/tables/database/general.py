"""Any database that SQLAlchemy has a dialect for."""

import logging
import re
import tempfile
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from datetime import datetime
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.types import NullType

from pulse_interop.schemas.errors import InputError, TransientError
from pulse_interop.tables.database.reader import Declared, Reader, first_line

# While they are Python objects, so many rows take about 10 MB.
_BATCH_ROWS: Final = 20_000

logger = logging.getLogger(__name__)


class GeneralReader(Reader):
    """Keeps one connection for the catalogue, and opens another for each stream of rows.

    Where the server grants no other, the first serves the streams too, one at a time.
    """

    _password_advice = "the password"

    def __init__(self, engine: sa.Engine, url: sa.URL, *, is_ours: bool = True) -> None:
        """An engine that `is_ours`, and not the user's, is closed with the reader."""
        self._engine, self._is_ours, self._password = engine, is_ours, url.password
        # The query may hold a token.
        address = (url.host, url.port, url.database)
        self.label = str(sa.URL.create(url.drivername, url.username, None, *address))
        self.catalog = str(url.query.get("catalog") or url.database)
        self._turn = threading.RLock()
        self._has_spare_connections = True
        self._columns: dict[str, dict[str, Declared]] = {}
        try:
            self._first = engine.connect()
        except Exception as error:  # Drivers raise errors of their own for a URL's settings.
            problem = self._problem(error)
        else:
            self._inspector = sa.inspect(self._first)
            return
        # Raised out here, since the driver's error may carry the password.
        raise self._unreachable(problem)

    def schemas(self) -> list[str]:
        with self._first_connection():
            names = self._inspector.get_schema_names()
        return [name for name in names if name.lower() != "information_schema"]

    def default_schema(self) -> str | None:
        return self._inspector.default_schema_name

    def tables(self, schema: str | None) -> list[str]:
        with self._first_connection():
            names = self._inspector.get_table_names(schema)
            for kind in ("view", "materialized_view", "foreign_table"):
                with suppress(NotImplementedError, AttributeError):
                    names = [*names, *getattr(self._inspector, f"get_{kind}_names")(schema)]
        return names

    def columns(self, table: sa.TableClause) -> dict[str, Declared]:
        with self._turn:
            if table.fullname not in self._columns:
                with self._first_connection():
                    self._columns[table.fullname] = self._granted(table, self._declared(table))
            return self._columns[table.fullname]

    def rows(self, query: sa.Select[Any], part: str | None) -> Iterator[pa.Table]:
        connection = None
        if self._has_spare_connections:
            with suppress(sa.exc.DBAPIError, sa.exc.TimeoutError):
                connection = self._engine.connect()
        if connection is None:
            self._has_spare_connections = False
            yield from self._rows_in_turn(query)
            return
        with self._failures(), connection:
            yield from self._fetched(connection, query)

    def close(self) -> None:
        with suppress(sa.exc.DBAPIError):
            self._first.close()
        if self._is_ours:
            self._engine.dispose()

    def _rows_in_turn(self, query: sa.Select[Any]) -> Iterator[pa.Table]:
        """Pass rows through a nameless file, since their reader may itself need the connection."""
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with tempfile.TemporaryFile() as file:
            starts = []
            with self._first_connection() as connection:
                for batch in self._fetched(connection, query):
                    starts.append(file.tell())
                    with pa.ipc.new_stream(file, batch.schema, options=options) as stream:
                        stream.write_table(batch)
            for start in starts:
                file.seek(start)
                yield pa.ipc.open_stream(file).read_all()

    def _fetched(self, connection: sa.Connection, query: sa.Select[Any]) -> Iterator[pa.Table]:
        columns = query.selected_columns
        # With no types, SQLAlchemy hands on the driver's values as they are.
        untyped: Any = query.with_only_columns(
            *(sa.type_coerce(one, NullType()) for one in columns)
        )
        with closing(partitions(connection, untyped)) as batches:
            for rows in batches:
                arrays = map(_array, zip(*rows, strict=True), (column.type for column in columns))
                yield pa.table(list(arrays), names=columns.keys())

    def _declared(self, table: sa.TableClause) -> dict[str, Declared]:
        found = self._inspector.get_columns(table.name, table.schema)
        return {column["name"]: column["type"] for column in found}

    def _granted(self, table: sa.TableClause, columns: dict[str, Declared]) -> dict[str, Declared]:
        """Leave out the columns that the account may not read. Sites hide identifiers so."""
        if (refusal := self._refusal(table, list(columns))) is None:
            return columns
        granted = {name: kind for name, kind in columns.items() if not self._refusal(table, [name])}
        if not granted:
            raise refusal
        hidden = ", ".join(name for name in columns if name not in granted)
        logger.warning(f"This account may not read these columns of {table.name}: {hidden}.")
        return granted

    def _refusal(self, table: sa.TableClause, names: list[str]) -> sa.exc.DBAPIError | None:
        columns: list[sa.ColumnClause[Any]] = [sa.column(self.identifier(name)) for name in names]
        try:
            with self._recoverable():
                self._first.execute(sa.select(*columns).select_from(table).where(sa.false())).all()
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated:
                raise
            return error
        return None

    def _recoverable(self) -> AbstractContextManager[object]:
        """Keep the first connection usable, whatever becomes of the queries in this block."""
        ending = ExitStack()
        ending.callback(self._first.rollback)
        return ending

    @contextmanager
    def _first_connection(self) -> Iterator[sa.Connection]:
        with self._turn, self._failures():
            self._revive()
            with self._recoverable():
                yield self._first

    def _revive(self) -> None:
        """Connect again if the server closed the first connection while it was idle."""
        with suppress(sa.exc.DBAPIError), self._recoverable():
            self._first.execute(sa.select(1)).all()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.ProgrammingError, sa.exc.DataError) as error:
            raise self._refused(self._problem(error)) from None
        except sa.exc.SQLAlchemyError as error:
            raise self._broke_off(self._problem(error)) from None

    def _problem(self, error: BaseException) -> str:
        said = first_line(getattr(error, "orig", None) or error)
        said = re.sub(r"^.*(failed|ERROR|FATAL): +|^.*\[libpq\] ", "", said)
        return said.replace(str(self._password), "***") if self._password else said

    def _unreachable(self, problem: str) -> InputError:
        return TransientError(
            f"Cannot connect to {self.label}: {problem}. Check the URL, {self._password_advice} "
            "and that the server can be reached from here."
        )

    def _refused(self, problem: str) -> InputError:
        return InputError(f"{self.label} refused a query: {problem}.")

    def _broke_off(self, problem: str) -> InputError:
        return TransientError(
            f"Reading from {self.label} broke off: {problem}. Run the same command again."
        )


def partitions(
    connection: sa.Connection, query: sa.Select[Any], *, scalars: bool = False
) -> Generator[Sequence[Any], None, None]:
    """Stream a query's rows, with a cursor on the server where the driver would keep them all."""
    result = connection.execute(query, execution_options={"yield_per": _BATCH_ROWS})
    pending = getattr(result.cursor, "_result", None)
    try:
        yield from (result.scalars() if scalars else result).partitions(_BATCH_ROWS)
    except GeneratorExit:
        # To stay open, the connection would first have to take all the other rows.
        connection.invalidate()
        raise
    finally:
        # PyMySQL would go on reading from a closed connection, and print a traceback.
        if pending is not None and hasattr(pending, "unbuffered_active"):
            pending.unbuffered_active = False


def _array(values: Sequence[Any], declared: Declared) -> pa.Array:
    first = next((value for value in values if value is not None), None)
    # Arrow would give all times the first one's zone.
    if not (isinstance(first, datetime) and first.tzinfo):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            array = pa.array(values)
            if isinstance(declared, sa.REAL) and array.type == pa.float64():
                # A driver may widen the 4-byte float 7.4 to 7.400000095367432.
                narrow = array.cast(pa.float32())
                return narrow if pc.all(pc.equal(narrow, array)).as_py() else array
            if not isinstance(array.type, pa.BaseExtensionType):
                return array
    return pa.array([None if value is None else str(value) for value in values], pa.string())
