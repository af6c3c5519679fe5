"""Reading a CDM's tables: only the columns and rows that are needed."""

from collections.abc import Collection, Iterator, Mapping
from typing import TypeAlias

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.tables import TIME, Columns, Tables

Filters: TypeAlias = Mapping[str, Collection[int] | Collection[str]]


def matching_batches(
    tables: Tables,
    table: str,
    columns: Columns,
    optional: Columns | None = None,
    among: Filters | None = None,
) -> Iterator[pa.Table]:
    """Stream the rows whose columns hold one of their values in `among`."""
    types = {**columns, **(optional or {})}
    for name, values in (among or {}).items():
        tables = tables.narrowed(name, values)
    wanted = {name: pa.array(list(values)) for name, values in (among or {}).items()}
    yield pa.schema(types).empty_table()
    if all(map(len, wanted.values())):
        for batch in tables.batches(table, columns, optional):
            for name, values in wanted.items():
                batch = batch.filter(pc.is_in(batch[name], values))
            yield batch


def read(
    tables: Tables,
    table: str,
    columns: Columns,
    optional: Columns | None = None,
    among: Filters | None = None,
) -> pl.DataFrame:
    """Return what `matching_batches` streams."""
    batches = matching_batches(tables, table, columns, optional, among)
    return pl.concat(map(pl.DataFrame, batches), rechunk=True)


def start_column(tables: Tables, table: str, moment: str) -> Columns:
    """The CDM requires `<moment>_date`, but an export may have kept only `<moment>_datetime`."""
    timed = f"{moment}_datetime" in tables.columns(table)
    return {f"{moment}_datetime" if timed else f"{moment}_date": TIME}


def time_columns(*moments: str) -> Columns:
    return {f"{moment}_{form}": TIME for moment in moments for form in ("date", "datetime")}
