"""Tables that users bring with one row for each stay: their splits and their labels."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import file_columns, read_file
from pulse_interop.tables.base import TEXT

log = logging.getLogger(__name__)


def describe(given: Any, role: str) -> str:
    """Name a file or a table in a message."""
    return str(given) if isinstance(given, str | Path) else f"The table of {role}"


def read_by_stay(
    given: Any, role: str, stay_table: pa.Table | None = None, columns: Sequence[str] = ()
) -> pa.Table:
    """Read a file, or take a pandas, Polars or Arrow table, keeping the stays of `stay_table`."""
    name = describe(given, role)
    table = _read(given, name)
    lowered = [column.strip().lower().replace(" ", "_") for column in table.column_names]
    for column in ("stay_id", *columns, *lowered):
        if lowered.count(column) != 1:
            raise InputError(
                f"{name} needs one column named {column}. It has: {', '.join(table.column_names)}."
            )
    if table.num_rows == 0:
        raise InputError(f"{name} lists no stays.")
    fields = [field.with_name(new) for field, new in zip(table.schema, lowered, strict=True)]
    table = pa.table(table.columns, pa.schema(fields, table.schema.metadata))

    stay_ids = _as_ids(table["stay_id"], name)
    table = table.set_column(lowered.index("stay_id"), "stay_id", stay_ids)
    if stay_table is None:
        return table
    known = table.filter(pc.is_in(stay_ids, stay_table["stay_id"]))
    if known.num_rows == 0:
        raise InputError(
            f"{name} has no stay of this dataset. Its ids are like {stay_ids[:2].to_pylist()}, "
            f"and the dataset's like {stay_table['stay_id'][:2].to_pylist()}."
        )
    if strangers := table.num_rows - known.num_rows:
        log.warning(
            f"{name}: {strangers:,} of its {table.num_rows:,} stays are not in the dataset."
        )
    return known


def _read(given: Any, name: str) -> pa.Table:
    try:
        if not isinstance(given, str | Path):
            return pa.table(given)
        given = Path(given).expanduser()
        if not given.is_file():
            raise InputError(f"There is no file {given}.")
        if given.suffix.lower() == ".parquet":
            return pq.read_table(given)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be read as a table: {error}") from error
    return read_file(given, {column: TEXT for column in file_columns(given) if column})


def _as_ids(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        raise InputError(f"{name}: stay_id holds floats, which corrupt ids. Use text or integers.")
    stay_ids = pc.utf8_trim_whitespace(column.cast(TEXT))
    if stay_ids.null_count:
        raise InputError(f"{name} has a row with no stay_id.")
    counts = pc.value_counts(stay_ids)
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if len(repeated):
        raise InputError(f"{name} lists stay {repeated[0]} more than once. Keep one row for it.")
    return stay_ids
