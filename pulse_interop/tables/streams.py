"""Keeps a stream of batches moving: evenly sized, and one step ahead of its reader."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Final, TypeVar

import pyarrow as pa

from pulse_interop.schemas.errors import InputError

BATCH_ROWS: Final = 200_000
_BATCH_BYTES: Final = 32 << 20

# One gzip stream feeds about this many parsers.
_THREADS: Final = 3

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetched(items: Iterator[Item], ahead: int = 1) -> Generator[Item, None, None]:
    """Prepare the next items in a thread while this one is used. No item may be None."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(ahead))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item


def side_by_side(
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[tuple[Item, Result], None, None]:
    """Yield each item with its result, in order, working on a few at once."""
    threads = min(_THREADS, pa.cpu_count())
    with ThreadPoolExecutor(threads) as pool:
        started: deque[tuple[Item, Future[Result]]] = deque()
        failure = None
        try:
            for item in items:
                started.append((item, pool.submit(work, item)))
                if len(started) > threads:
                    item, coming = started.popleft()
                    yield item, coming.result()
        except InputError as error:
            failure = error
        # What came before a fault comes first, so that the fault is placed on its own line.
        for item, coming in started:
            yield item, coming.result()
        if failure:
            raise failure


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
