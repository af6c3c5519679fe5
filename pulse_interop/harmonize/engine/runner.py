"""Conversion to a folder: read the parts into runs, then harmonise shard by shard."""

import logging
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any, TypeVar

from pulse_interop.adapters.contract import Adapter
from pulse_interop.harmonize.audit import Tally, renumbered_tally
from pulse_interop.harmonize.engine.budget import Budget
from pulse_interop.harmonize.engine.patients import PatientCounter
from pulse_interop.harmonize.engine.progress import Progress
from pulse_interop.harmonize.engine.receipts import discard_receipts, stage_folder
from pulse_interop.harmonize.engine.runs import extents, plan_shards
from pulse_interop.harmonize.engine.stages import (
    PartSummary,
    Shard,
    read_part,
    read_report,
    write_shard,
)
from pulse_interop.harmonize.engine.summary import ids_of, summarize
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.placement import StayIndex
from pulse_interop.harmonize.mapping import Mapping
from pulse_interop.harmonize.stays import Admissions, harmonize_stays
from pulse_interop.outputs import Output
from pulse_interop.schemas.dataset import shard_path, write_all_but_events

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


def convert_to_folder(
    adapter: Adapter[Any],
    mapping: Mapping,
    output: Output,
    budget: Budget,
    executor: Executor,
) -> None:
    """Convert on `executor`'s workers, going on from whatever an earlier run finished."""
    with output.claimed(), Progress() as progress:
        progress.begin("Finding stays")
        # Taken first, so that a change during the run is seen by the next one.
        fingerprint = adapter.fingerprint() or uuid.uuid4()
        admissions = harmonize_stays(adapter)
        names = list(adapter.parts())
        inputs = (adapter.name, adapter.options.model_dump_json(), fingerprint, names)
        runs = stage_folder(output, "runs", inputs)

        index = StayIndex(admissions)
        on_rows = progress.count_rows if isinstance(executor, ThreadPoolExecutor) else None
        readings = [
            partial(read_part, adapter, name, index, runs / f"{number}", budget.run_bytes, on_rows)
            for number, name in enumerate(names)
        ]
        parts = _run("Reading", readings, executor, progress)

        catalogue = Catalogue((item for part in parts for item in part.items), mapping)
        _warn_of_typos(mapping, catalogue, admissions)
        shards, dropped = _plan(parts, admissions, catalogue, budget)
        folder = stage_folder(output, "dataset", (inputs, catalogue.meanings, budget.shard_rows))
        (folder / "events").mkdir(0o700, exist_ok=True)
        write = partial(
            write_shard,
            runs=runs,
            catalogue=catalogue,
            counter=PatientCounter(catalogue),
            lab_delay=adapter.options.lab_delay,
        )
        paths = [shard_path(folder, number) for number in range(len(shards))]
        writings = [
            partial(write, shard, path=path) for shard, path in zip(shards, paths, strict=True)
        ]
        written = _run("Harmonising", writings, executor, progress)

        reports = map(read_report, paths)
        dataset = summarize(adapter, mapping, admissions, catalogue, dropped, reports)
        checksums = {path.name: one for path, one in zip(paths, written, strict=True)}
        write_all_but_events(dataset, folder, checksums)
        discard_receipts(folder)
        output.publish(folder)


def _warn_of_typos(mapping: Mapping, catalogue: Catalogue, admissions: Admissions) -> None:
    # A few stays lack most codes anyway.
    if admissions.ids.num_rows < 10:
        return
    codes = (code for item in catalogue.items for code in item.codes)
    if absent := mapping.absent([*codes, *(meaning.code or "" for meaning in catalogue.meanings)]):
        logger.warning(
            f"The data has no rows for {len(absent):,} of your mapping's codes, such as "
            f"{', '.join(absent[:3])}. Write each as the dataset's `code` column does."
        )


def _plan(
    parts: Sequence[PartSummary], admissions: Admissions, catalogue: Catalogue, budget: Budget
) -> tuple[list[Shard], Tally]:
    """Return the shards, and all the parts' dropped rows under the catalogue's numbers."""
    rows_by_stay: Counter[int] = Counter()
    dropped: Tally = Counter()
    numbers_by_file = {}
    for part in parts:
        numbers = catalogue.numbers_of(part.items)
        dropped.update(renumbered_tally(part.dropped, numbers))
        numbers_by_file.update({run.file: numbers for run in part.runs})
        rows_by_stay.update(part.rows_by_stay)
    ranges = plan_shards(rows_by_stay, admissions.ids, budget.shard_rows)
    found = extents((run for part in parts for run in part.runs), ranges)
    shards = [
        Shard(
            stays, ids_of(admissions, stays), [(one, numbers_by_file[one.file]) for one in needed]
        )
        for stays, needed in zip(ranges, found, strict=True)
    ]
    return shards, dropped


def _run(
    stage: str, tasks: Sequence[Callable[[], Result]], executor: Executor, progress: Progress
) -> list[Result]:
    """Run tasks side by side. The first failure stops the others."""
    progress.begin(stage, len(tasks))
    futures = [executor.submit(task) for task in tasks]
    try:
        for future in as_completed(futures):
            future.result()
            progress.advance()
    except BaseException:
        progress.cancelled = True
        for future in futures:
            future.cancel()
        executor.shutdown()
        raise
    return [future.result() for future in futures]
