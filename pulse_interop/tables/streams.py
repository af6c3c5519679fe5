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


def read_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Prepare the next item in a thread while this one is used. isal and Arrow free the GIL."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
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
