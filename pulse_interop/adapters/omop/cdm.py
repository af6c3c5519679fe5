"""Reading a CDM's tables: only the columns and rows that are needed."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.omop import times
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.schemas.errors import did_you_mean
from pulse_interop.tables import Columns, Tables

Values: TypeAlias = Collection[int] | Collection[str]
Filters: TypeAlias = Mapping[str, Values]


def matching_batches(
    tables: Tables,
    table: str,
    columns: Columns,
    optional: Columns | None = None,
    among: Filters | None = None,
) -> Iterator[pa.Table]:
    """Stream the rows whose columns hold one of their values in `among`."""
    among = among or {}
    for name, values in among.items():
        tables = tables.narrowed(name, values)
    yield pa.schema({**columns, **(optional or {})}).empty_table()
    if all(among.values()):
        conditions = [holds(name, values) for name, values in among.items()]
        for batch in tables.batches(table, columns, optional):
            for condition in conditions:
                batch = batch.filter(condition)
            yield batch


def holds(column: str, values: Values) -> pc.Expression:
    """Return the condition that a column holds one of `values`."""
    if isinstance(values, range):
        return (pc.field(column) >= values.start) & (pc.field(column) < values.stop)
    return pc.field(column).isin(list(values))


def read(
    tables: Tables,
    table: str,
    columns: Columns,
    optional: Columns | None = None,
    among: Filters | None = None,
    moments: Mapping[str, str] | None = None,
) -> pl.DataFrame:
    """Return what `matching_batches` streams, and a written time for each of `moments`.

    With `moments={"start": "visit_start"}`, `start` is `visit_start_datetime` or else its date.
    """
    moments = moments or {}
    forms = times.both_columns(*moments.values())
    for moment in moments.values():
        columns = {**columns, **times.required_column(tables, table, moment)}
    batches = matching_batches(tables, table, columns, {**(optional or {}), **forms}, among)
    rows = pa.concat_tables(batches)
    for name, moment in moments.items():
        rows = rows.append_column(name, times.written(rows, moment))
    return pl.DataFrame(rows.drop_columns(list(forms))).rechunk()


def foreign_columns(tables: Tables) -> Iterator[str]:
    """Name the clinical tables' columns that neither CDM 5.3 nor 5.4 has, in a sentence each."""
    for row in bundled_rows(Path(__file__).with_name("cdm_columns.csv")):
        table, standard = row["table"], row["columns"].split()
        present = tables.columns(table) if table in tables.names() else ()
        if foreign := [name for name in present if name not in standard]:
            absent = [name for name in standard if name not in present]
            advice = next(filter(None, (did_you_mean(name, absent) for name in foreign)), "")
            names = ", ".join(foreign)
            yield f"Columns of {table} that are not the CDM's are not read: {names}.{advice}"
