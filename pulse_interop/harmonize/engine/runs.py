"""Runs: rows sorted by stay and set aside, so that memory is flat in any order of input."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.harmonize.events.order import MAX_SHARD_STAYS, argsort
from pulse_interop.harmonize.events.placement import DROPPED
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.encoded import is_valid, masked, taken

# A shard reads whole blocks, so small ones waste little on other shards' stays.
_BLOCK_ROWS = 16_384
_NO_ROWS = pa.schema({"stay": pa.int32(), "item": pa.int32()}).empty_table()


class Run(NamedTuple):
    """A file of rows, with the first and last stay of each of its blocks."""

    file: str
    blocks: list[tuple[int, int]]


class Extent(NamedTuple):
    """The blocks of a run that a shard needs."""

    file: str
    blocks: list[int]


def sorted_runs(batches: Iterable[pa.Table], run_bytes: float) -> Iterator[pa.Table]:
    """Join batches into tables of about `run_bytes`, sorted by stay and without dropped rows."""
    waiting, size = [], 0
    for rows in batches:
        waiting.append(rows)
        size += rows.nbytes
        if size >= run_bytes:
            yield _by_stay(waiting)
            waiting, size = [], 0
    if waiting:
        yield _by_stay(waiting)


def _by_stay(batches: list[pa.Table]) -> pa.Table:
    rows = join_rows(batches)
    stays = rows["stay"].to_numpy()
    return taken(rows, argsort(stays)[np.count_nonzero(stays == DROPPED) :])


def join_rows(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate rows, with nulls for the columns that some of them lack."""
    return pa.concat_tables(tables or [_NO_ROWS], promote_options="default")


def renumbered(rows: pa.Table, numbers: npt.NDArray[np.int32]) -> pa.Table:
    """Change rows' items from their part's numbers to the catalogue's."""
    items = numbers.take(rows["item"].to_numpy())
    return rows.set_column(rows.column_names.index("item"), "item", [items])


def write_run(rows: pa.Table, path: Path) -> Run:
    blocks = [block for block in rows.to_batches(_BLOCK_ROWS) if block.num_rows]
    with path.open("wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
        for block in blocks:
            writer.write_batch(block)
    return Run(
        path.name, [(block["stay"][0].as_py(), block["stay"][-1].as_py()) for block in blocks]
    )


def extents(runs: Iterable[Run], shards: Sequence[range]) -> list[list[Extent]]:
    """Say for each shard where its rows are."""
    found: list[list[Extent]] = [[] for _ in shards]
    starts = [shard.start for shard in shards]
    for run in runs:
        blocks: dict[int, list[int]] = {}
        spans = np.searchsorted(starts, run.blocks, side="right") - 1
        for block, (first, last) in enumerate(spans.tolist()):
            for shard in range(first, last + 1):
                blocks.setdefault(shard, []).append(block)
        for shard, numbers in blocks.items():
            found[shard].append(Extent(run.file, numbers))
    return found


def read_extent(folder: Path, extent: Extent, stays: range) -> pa.Table:
    with (folder / extent.file).open("rb") as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        blocks = [of_stays(reader.get_batch(number), stays) for number in extent.blocks]
    # A shard of many runs cannot hold on to all their blocks and texts, so it copies its own.
    rows = pa.concat_batches(blocks)
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    if (texts := columns.get("text")) is not None:
        columns["text"] = _without_unused(texts)
    return pa.table(columns)


def _without_unused(texts: pa.DictionaryArray) -> pa.DictionaryArray:
    indices = texts.indices.fill_null(len(texts.dictionary)).to_numpy().astype(np.intp)
    is_used = np.zeros(len(texts.dictionary) + 1, bool)
    is_used[indices] = True
    renumbered = (np.cumsum(is_used, dtype=np.int32) - 1).take(indices)
    return pa.DictionaryArray.from_arrays(
        masked(renumbered, is_valid(texts)), texts.dictionary.filter(is_used[:-1]), safe=False
    )


def of_stays(rows: pa.Table | pa.RecordBatch, stays: range) -> pa.Table | pa.RecordBatch:
    """Slice rows that are sorted by stay."""
    start, stop = np.searchsorted(rows["stay"].to_numpy(), [stays.start, stays.stop])
    return rows[start:stop]


def count_rows(rows: pa.Table) -> Counter[int]:
    """Count the rows of each stay in a run."""
    stays = rows["stay"].to_numpy()
    starts = np.flatnonzero(changes(stays))
    counts = np.diff(starts, append=len(stays))
    return Counter(dict(zip(stays[starts].tolist(), counts.tolist(), strict=True)))


def plan_shards(rows_by_stay: Counter[int], stays: pa.Table, rows: int) -> list[range]:
    """Cut the stays into ranges of about `rows` rows, between patients."""
    patient_ids = stays["patient_id"].to_pylist()
    starts, held = [0], 0
    for stay in range(stays.num_rows):
        count = rows_by_stay[stay]
        full = held > 0 and held + count > rows and patient_ids[stay] != patient_ids[stay - 1]
        if full or stay - starts[-1] == MAX_SHARD_STAYS:
            starts.append(stay)
            held = 0
        held += count
    return list(map(range, starts, [*starts[1:], stays.num_rows]))
