"""What MEDS and YAIB both ask of a table: integer ids and Arrow's plain types."""

from pathlib import Path
from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

_PLAIN: Final = {
    pl.String: pa.string(),
    pl.Categorical: pa.string(),
    pl.List: pa.list_(pa.string()),
}


def integer_ids(ids: pl.Series) -> pl.Series:
    """Keep the source's ids if all are plain integers; otherwise number them from 1, in order."""
    numbers = ids.cast(pl.Int64, strict=False)
    if numbers.cast(pl.String).eq_missing(ids).all():
        return numbers
    return ids.rank("dense").cast(pl.Int64)


def write_frame(frame: pl.DataFrame, path: Path, **types: pa.DataType) -> None:
    """Write Parquet with plain strings, except for the columns given other `types`."""
    table = frame.to_arrow()
    plain = {
        field.name: _PLAIN.get(frame.schema[field.name].base_type(), field.type)
        for field in table.schema
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.cast(pa.schema(plain | types)), path)
