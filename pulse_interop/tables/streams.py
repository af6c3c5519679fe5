"""Keeps a stream of batches moving: evenly sized, and one step ahead of its reader."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Final, TypeVar

import pyarrow as pa

BATCH_ROWS: Final = 200_000
_BATCH_BYTES: Final = 32 << 20

Item = TypeVar("Item")


def prefetched(items: Iterator[Item], ahead: int = 1) -> Generator[Item, None, None]:
    """Prepare the next items in a thread while this one is used. No item may be None."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(ahead))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item


def batched(
    items: Iterable[Item], limit: float, size: Callable[[Item], float]
) -> Iterator[list[Item]]:
    """Group items in order, closing each group once its sizes add up to `limit`."""
    waiting: list[Item] = []
    total = 0.0
    for item in items:
        waiting.append(item)
        total += size(item)
        if total >= limit:
            yield waiting
            waiting, total = [], 0
    if waiting:
        yield waiting


def joined(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join small tables into batches of about BATCH_ROWS, each column in one piece."""

    def fullness(table: pa.Table) -> float:
        return float(max(table.num_rows / BATCH_ROWS, table.get_total_buffer_size() / _BATCH_BYTES))

    # A batch that is nearly full is closed, since the next table could double it.
    for group in batched((table for table in tables if table.num_rows), 0.75, fullness):
        yield pa.concat_tables(group).combine_chunks()
