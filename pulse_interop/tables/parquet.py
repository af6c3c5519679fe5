"""Parquet, streamed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.base import CODE, Columns
from pulse_interop.tables.cells import typed_table
from pulse_interop.tables.header import locate_columns
from pulse_interop.tables.spelling import Spelling
from pulse_interop.tables.streams import BATCH_ROWS


class ParquetFile:
    """One pass over one file."""

    def __init__(self, file: Path | IO[bytes], label: str) -> None:
        self._file, self._label = file, label
        self._rows_read = 0
        with self._open([]) as parquet:
            self.names: list[str] = parquet.schema_arrow.names

    def batches(
        self, columns: Columns, optional: Columns, spelling: Spelling
    ) -> Iterator[pa.Table]:
        positions = locate_columns(self.names, columns, optional, self._label)
        wanted = {**columns, **optional}
        stored = {name: self.names[position] for name, position in positions.items()}
        with self._open([stored[name] for name in stored if wanted[name] == CODE]) as parquet:
            chosen = list(dict.fromkeys(stored.values())) or self.names[:1]
            for batch in parquet.iter_batches(BATCH_ROWS, columns=chosen, use_threads=False):
                table = pa.table({name: batch[stored[name]] for name in stored} or batch)
                yield typed_table(table, wanted, self._row, spelling)
                self._rows_read += batch.num_rows

    def _row(self, row: int) -> str:
        return f"{self._label}, row {self._rows_read + row + 1}"

    @contextmanager
    def _open(self, encoded: list[str]) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                self._file,
                read_dictionary=encoded,
                # Pre-buffering keeps every row group that was read in memory.
                pre_buffer=False,
                buffer_size=1 << 20,
                # In nanoseconds, Spark's times after 2262 would wrap around.
                coerce_int96_timestamp_unit="us",
            ) as parquet:
                yield parquet
        except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
            raise InputError(
                f"{self._label} is damaged or is not Parquet ({str(error).strip()[:200]})."
            ) from error
