"""Keeps a stream of batches moving: evenly sized, and one step ahead of its reader."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Final, TypeVar

import pyarrow as pa

BATCH_ROWS: Final = 200_000
_BATCH_BYTES: Final = 32 << 20

Item = TypeVar("Item")


def read_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Prepare the next item in a thread while this one is used. isal and Arrow free the GIL."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join small tables into batches of about BATCH_ROWS, each column in one piece."""
    waiting: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        waiting.append(table)
        rows, size = rows + table.num_rows, size + table.get_total_buffer_size()
        if rows + table.num_rows // 2 >= BATCH_ROWS or size >= _BATCH_BYTES:
            yield pa.concat_tables(waiting).combine_chunks()
            waiting, rows, size = [], 0, 0
    if rows:
        yield pa.concat_tables(waiting).combine_chunks()
