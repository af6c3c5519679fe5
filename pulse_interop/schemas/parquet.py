"""A dataset's Parquet files, written and read so that damage to one is noticed."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import EVENTS


def write_parquet(table: pa.Table, path: Path) -> int:
    """Write a table so that any tool reads its text as plain strings, and return its checksum."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="snappy",
        use_dictionary=[field.name for field in EVENTS if field.type == pa.string()],
        write_statistics=False,
        store_schema=False,
        write_batch_size=65_536,
        write_page_checksum=True,
    )
    stored = sink.getvalue()
    path.write_bytes(stored)
    return zlib.crc32(stored)


def read_parquet(
    file: Path,
    checksum: int | None,
    columns: list[str] | None = None,
    encoded: list[str] | None = None,
) -> pa.Table:
    """`checksum` is of the whole file. Parquet's own leave out page headers and the footer."""
    with _opened(file) as stored:
        contents = stored.read_buffer()
        if checksum is not None and zlib.crc32(contents) != checksum:
            raise _damaged(file)
        reader = pa.BufferReader(contents)
        with pq.ParquetFile(
            reader, read_dictionary=encoded, page_checksum_verification=checksum is None
        ) as parquet:
            return parquet.read(columns)


def count_rows(file: Path) -> int:
    with _opened(file) as stored:
        return int(pq.read_metadata(stored).num_rows)


@contextmanager
def _opened(file: Path) -> Iterator[pa.NativeFile]:
    try:
        # Arrow opens a local file itself: its threads can abort the exit over a Python file.
        with (
            nullcontext(str(file)) if isinstance(file, Path) else file.open("rb") as source,
            pa.input_stream(source, compression=None) as stored,
        ):
            yield stored
    except (PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _damaged(file) from error


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is missing or damaged. Copy or convert it again.")
