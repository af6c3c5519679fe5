"""Tables that users bring with rows for their stays: their splits and their labels."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import file_columns, read_file, typed_table
from pulse_interop.tables.base import TEXT
from pulse_interop.tasks.forecasts import Forecast

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

log = logging.getLogger(__name__)

TableLike: TypeAlias = "str | Path | pd.DataFrame | pl.DataFrame | pa.Table"


@dataclass(frozen=True)
class StayFile:
    # How a message names it.
    name: str
    # Its column names are in lower case, and `stay_id` is text.
    table: pa.Table
    # What a Parquet file's metadata or a pandas frame's `attrs` say of it.
    notes: Mapping[str, object]

    @classmethod
    def read(cls, given: TableLike, role: str, columns: Sequence[str] = ()) -> Self:
        """Read a file, or a pandas, Polars or Arrow table, that has `stay_id` and `columns`."""
        name = str(given) if isinstance(given, str | Path) else f"The table of {role}"
        table = _read(given, name)
        lowered = list(map(_column_name, table.column_names))
        for column in ("stay_id", *columns, *lowered):
            if lowered.count(column) != 1:
                raise InputError(
                    f"{name} needs one column named {column}. "
                    f"It has: {', '.join(table.column_names)}."
                )
        if table.num_rows == 0:
            raise InputError(f"{name} lists no stays.")
        notes = getattr(given, "attrs", None) or _notes(table.schema.metadata or {})
        fields = [field.with_name(new) for field, new in zip(table.schema, lowered, strict=True)]
        table = pa.table(table.columns, pa.schema(fields))
        stay_ids = typed_table(table, {"stay_id": TEXT}, name)["stay_id"]
        if stay_ids.null_count:
            raise InputError(f"{name} has a row with no stay_id.")
        return cls(name, table.set_column(lowered.index("stay_id"), "stay_id", stay_ids), notes)

    def of_stays(self, stay_table: pa.Table, keys: Sequence[str] = ("stay_id",)) -> pa.Table:
        """Return the rows of the stays in `stay_table`. No two may be equal in their `keys`."""
        counts = self.table.group_by(keys, use_threads=False).aggregate([([], "count_all")])
        for row in counts.filter(pc.field("count_all") > 1)[:1].to_pylist():
            when = f" at hour {row['hour']:g}" if "hour" in row else ""
            raise InputError(
                f"{self.name} lists stay {row['stay_id']}{when} more than once. Keep one row."
            )
        known = self.table.filter(pc.is_in(self.table["stay_id"], stay_table["stay_id"]))
        stay_ids = self.table["stay_id"].unique()
        if known.num_rows == 0:
            raise InputError(
                f"{self.name} has no stay of this dataset. Its ids are like "
                f"{stay_ids[:2].to_pylist()}, and the dataset's like "
                f"{stay_table['stay_id'][:2].to_pylist()}."
            )
        if strangers := len(stay_ids) - len(known["stay_id"].unique()):
            log.warning(
                f"{self.name}: {strangers:,} of its {len(stay_ids):,} stays are not in the dataset."
            )
        return known


def _column_name(written: str) -> str:
    if Forecast.parse(written):
        return written.strip()
    return written.strip().lower().replace(" ", "_")


def _notes(metadata: Mapping[bytes, bytes]) -> dict[str, object]:
    """Gather our own notes, or the `attrs` that pandas' `to_parquet` kept."""
    ours = {
        key.decode(): json.loads(metadata[key]) for key in {*metadata} & {b"question", b"hours"}
    }
    return ours or dict(json.loads(metadata.get(b"PANDAS_ATTRS", b"{}")))


def _read(given: TableLike, name: str) -> pa.Table:
    try:
        if not isinstance(given, str | Path):
            return pa.table(given)
        given = Path(given).expanduser()
        if not given.is_file():
            raise InputError(f"There is no file {given}.")
        if given.suffix.lower() == ".parquet":
            return pq.read_table(given, page_checksum_verification=True)
    except (pa.ArrowException, OSError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be read as a table: {error}") from error
    return read_file(given, {column: TEXT for column in file_columns(given) if column})
