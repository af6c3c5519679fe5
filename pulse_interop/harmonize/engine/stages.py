"""The two kinds of task that workers run. Each leaves a receipt, and is never done twice."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.adapters.contract import Adapter
from pulse_interop.harmonize.engine.patients import PatientCounter
from pulse_interop.harmonize.engine.receipts import read_receipt, write_receipt
from pulse_interop.harmonize.engine.runs import (
    Extent,
    Run,
    count_rows,
    join_rows,
    read_extent,
    renumbered,
    sorted_runs,
    write_run,
)
from pulse_interop.harmonize.engine.summary import ShardReport, harmonize_shard
from pulse_interop.harmonize.events.items import Catalogue, Item
from pulse_interop.harmonize.events.placement import StayIndex
from pulse_interop.harmonize.events.records import Gatherer
from pulse_interop.harmonize.events.rows import Rows
from pulse_interop.schemas.parquet import write_parquet
from pulse_interop.tables.streams import prefetched


@dataclass(frozen=True)
class PartSummary:
    """What reading a part gave. Its rows and `dropped` number their items by `items`."""

    items: list[Item]
    dropped: dict[int, int]
    rows_by_stay: dict[int, int]
    runs: list[Run]


def read_part(
    adapter: Adapter[Any],
    part: str,
    stays: StayIndex,
    stem: Path,
    run_bytes: int,
    on_rows: Callable[[int], None] | None,
) -> PartSummary:
    """Read one part of the source into runs named after `stem`."""
    receipt = stem.with_suffix(".json")
    if (done := read_receipt(receipt)) is None:
        gatherer = Gatherer(stays, on_rows)
        runs: list[Run] = []
        counts: Counter[int] = Counter()
        # One large file is most of the work, so it is parsed while its last batch is gathered.
        with closing(prefetched(iter(adapter.records(part)))) as frames:
            for rows in sorted_runs(gatherer.rows(frames), run_bytes):
                runs.append(write_run(rows, stem.with_suffix(f".{len(runs)}.arrow")))
                counts.update(count_rows(rows))
        done = [list(gatherer.items), list(gatherer.dropped.items()), list(counts.items()), runs]
        write_receipt(receipt, done)
    items, dropped, rows_by_stay, files = done
    return PartSummary(
        list(map(Item._make, items)), dict(dropped), dict(rows_by_stay), list(map(Run._make, files))
    )


@dataclass(frozen=True)
class Shard:
    """Some whole stays, and where their rows are."""

    stays: range
    ids: pa.Table
    # Each extent comes with the catalogue's number for each of its part's items.
    extents: Sequence[tuple[Extent, npt.NDArray[np.int32]]]

    def rows(self, folder: Path) -> Iterator[pa.Table]:
        for extent, numbers in self.extents:
            yield renumbered(read_extent(folder, extent, self.stays), numbers)


def write_shard(
    shard: Shard,
    runs: Path,
    catalogue: Catalogue,
    counter: PatientCounter,
    lab_delay: float,
    path: Path,
) -> int:
    """Harmonise a shard's rows into one Parquet file, and return its checksum."""
    receipt = path.with_suffix(".json")
    if (done := read_receipt(receipt)) is None:
        rows = Rows.from_table(join_rows(list(shard.rows(runs))), shard.stays.start, catalogue)
        events, report = harmonize_shard(rows, shard.ids, catalogue, counter, lab_delay)
        del rows
        done = report.to_json() | {"checksum": write_parquet(events, path)}
        write_receipt(receipt, done)
    return int(done["checksum"])


def read_report(path: Path) -> ShardReport:
    """Return what `write_shard` found, from the receipt beside its file."""
    return ShardReport.from_json(read_receipt(path.with_suffix(".json")))
