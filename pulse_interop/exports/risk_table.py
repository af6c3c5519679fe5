"""Risks as rows of a database table: one for each stay, time, task and model."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final

import sqlalchemy as sa

from pulse_interop.exports.risks import Risks
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.database.connect import create_engine
from pulse_interop.tables.database.reader import first_line

Row = dict[str, Any]

_IDS: Final = ("stay_id", "patient_id", "hospital_stay_id")
_KEY: Final = ("stay_id", "time", "task", "model", "model_version")
_INTEGER: Final = re.compile(r"0|-?[1-9]\d{0,17}")
# Short enough for every database to index the key.
_NAME: Final = sa.Unicode(128)


def write_risk_table(risks: Risks, url: str, name: str, source: object, *, overwrite: bool) -> int:
    """Add the rows that the table lacks, in one transaction, and return how many those were.

    A row that is there is the record of what was said then, so only `overwrite` replaces it.
    `source` is the location that was read.
    """
    engine = create_engine(url)
    is_file = not engine.url.host and engine.url.database and Path(engine.url.database).exists()
    read = Path(str(source).rpartition(":///")[2]) if isinstance(source, str | Path) else None
    if is_file and read and read.exists() and read.samefile(str(engine.url.database)):
        raise InputError("The source's own database file is only read. Name another for the risks.")
    try:
        return _write(risks, engine, name, overwrite)
    except sa.exc.SQLAlchemyError as error:
        # The driver's own error, since SQLAlchemy's quotes the rows.
        problem = first_line(getattr(error, "orig", error))
        raise InputError(f"Nothing was written to {name}: {problem}.") from None
    finally:
        engine.dispose()


def _write(risks: Risks, engine: sa.Engine, name: str, overwrite: bool) -> int:
    rows = list(_rows(risks))
    schema, _, own_name = name.rpartition(".")
    table = _new_table(own_name, schema or None, rows, risks.has_fhir_ids)
    with engine.begin() as connection:
        if sa.inspect(connection).has_table(table.name, table.schema):
            table = _existing(connection, table)
        elif rows:
            table.create(connection)
        if not rows:
            return 0
        _require_same_clock(connection.dialect, table, rows)
        _type_ids(rows, table)
        stored = _stored_keys(connection, table, rows)
        if overwrite and (replaced := [row for row in rows if _key(row) in stored]):
            same_key = [table.c[column] == sa.bindparam(f"own_{column}") for column in _KEY]
            keys = [{f"own_{column}": row[column] for column in _KEY} for row in replaced]
            connection.execute(table.delete().where(*same_key), keys)
        if added := [row for row in rows if overwrite or _key(row) not in stored]:
            connection.execute(table.insert(), added)
    return len(added)


def _rows(risks: Risks) -> Iterator[Row]:
    table = risks.identified
    if table["time"].null_count:
        raise InputError(
            "A table of risks needs each stay's date and time of admission. Write a file instead."
        )
    shared = [*_IDS, "model", "model_version", "hour", "reason", "dropped"]
    for row in table.to_pylist():
        about = {column: row[column] for column in shared}
        # Not every database keeps fractions of a second.
        about |= {"time": row["time"].replace(microsecond=0), "newest_data": row.get("newest_data")}
        for outcome in risks.outcomes:
            yield about | {"task": outcome.column, "risk": row[outcome.column]}


def _new_table(name: str, schema: str | None, rows: list[Row], has_fhir_ids: bool) -> sa.Table:
    """Ids that are integers are stored so, to be joined to the source's tables with no cast.

    FHIR's are always text: after stay 123 comes 123#2, if that patient returns to the ICU.
    """
    integers = [] if has_fhir_ids else [column for column in _IDS if _are_integers(rows, column)]
    ids = {column: sa.BigInteger() if column in integers else _NAME for column in _IDS}
    time = sa.DateTime(timezone=any(row["time"].tzinfo for row in rows))
    types: dict[str, sa.types.TypeEngine[Any]] = {
        **ids,
        **{"time": time, "task": _NAME, "model": _NAME, "model_version": _NAME},
        **{"risk": sa.Double(), "reason": sa.Unicode(500), "dropped": sa.UnicodeText()},
        **{"hour": sa.Double(), "newest_data": time},
    }
    columns = (
        sa.Column(column, kind, primary_key=column in _KEY, autoincrement=False)
        for column, kind in types.items()
    )
    return sa.Table(name, sa.MetaData(), *columns, schema=schema)


def _existing(connection: sa.Connection, wanted: sa.Table) -> sa.Table:
    found = sa.Table(
        wanted.name,
        sa.MetaData(),
        schema=wanted.schema,
        autoload_with=connection,
        resolve_fks=False,
    )
    if missing := [column.name for column in wanted.columns if column.name not in found.columns]:
        raise InputError(
            f"{wanted.fullname} is not a table of risks, so nothing is written to it: it has no "
            f"column {missing[0]}. Name a new table, such as --table results.risk."
        )
    return found


def _require_same_clock(dialect: sa.Dialect, table: sa.Table, rows: list[Row]) -> None:
    """Beside local times, a UTC one would be misread, or be taken for a row that is there."""
    knows_zones = len({sa.DateTime(timezone=one).compile(dialect) for one in (True, False)}) > 1
    has_zone = getattr(table.c["time"].type, "timezone", False)
    if knows_zones and has_zone != bool(rows[0]["time"].tzinfo):
        raise InputError(
            f"{table.fullname} keeps times with {'a' if has_zone else 'no'} zone, and these have "
            + (
                "none. Name it, as in --set timezone=America/Chicago."
                if has_zone
                else "one. Name a new table."
            )
        )


def _are_integers(rows: list[Row], column: str) -> bool:
    ids = [row[column] for row in rows if row[column] is not None]
    return bool(ids) and all(map(_INTEGER.fullmatch, ids))


def _type_ids(rows: list[Row], table: sa.Table) -> None:
    for column in (name for name in _IDS if isinstance(table.c[name].type, sa.Integer)):
        for row in (row for row in rows if row[column] is not None):
            if not _INTEGER.fullmatch(row[column]):
                raise InputError(
                    f"{table.fullname} keeps {column} as integers, and this source's are not. "
                    "Name another table."
                )
            row[column] = int(row[column])


def _stored_keys(connection: sa.Connection, table: sa.Table, rows: list[Row]) -> set[Any]:
    times = [row["time"] for row in rows]
    query = sa.select(*(table.c[column] for column in _KEY)).where(
        table.c["time"].between(min(times), max(times)),
        table.c["model_version"] == rows[0]["model_version"],
    )
    return {_key(dict(row)) for row in connection.execute(query).mappings()}


def _key(row: Row) -> tuple[Any, ...]:
    """A database with no type for zones gives back the UTC time with none."""
    time: datetime = row["time"]
    in_utc = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    return tuple(in_utc if column == "time" else row[column] for column in _KEY)
