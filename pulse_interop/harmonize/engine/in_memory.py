"""Conversion without a disk, for an input that fits in memory, such as one patient's bundle."""

import math
from dataclasses import replace
from typing import Any

from pulse_interop.adapters.contract import Adapter
from pulse_interop.harmonize.audit import renumbered_tally
from pulse_interop.harmonize.engine.budget import Budget
from pulse_interop.harmonize.engine.patients import PatientCounter
from pulse_interop.harmonize.engine.runs import (
    count_rows,
    join_rows,
    of_stays,
    plan_shards,
    renumbered,
    sorted_runs,
)
from pulse_interop.harmonize.engine.summary import harmonize_shard, ids_of, summarize
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.placement import StayIndex
from pulse_interop.harmonize.events.records import Gatherer
from pulse_interop.harmonize.events.rows import Rows
from pulse_interop.harmonize.mapping import Mapping
from pulse_interop.harmonize.stays import harmonize_stays
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.events import EVENTS


def convert_in_memory(adapter: Adapter[Any], mapping: Mapping) -> Dataset:
    """Give the same tables as `convert_to_folder`, by the same steps."""
    admissions = harmonize_stays(adapter)
    stays = admissions.ids
    gatherer = Gatherer(StayIndex(admissions))
    records = (frame for part in adapter.parts() for frame in adapter.records(part))
    runs = list(sorted_runs(gatherer.rows(records), math.inf))
    catalogue = Catalogue(gatherer.items, mapping)
    numbers = catalogue.numbers_of(gatherer.items)
    gathered = renumbered(join_rows(runs), numbers)

    counter = PatientCounter(catalogue)
    shards, reports = [], []
    for shard in plan_shards(count_rows(gathered), stays, Budget().shard_rows):
        rows = Rows.from_table(of_stays(gathered, shard), shard.start, catalogue)
        events, report = harmonize_shard(
            rows, ids_of(admissions, shard), catalogue, counter, adapter.options.lab_delay
        )
        shards.append(events.cast(EVENTS))
        reports.append(report)
    dropped = renumbered_tally(gatherer.dropped, numbers)
    dataset = summarize(adapter, mapping, admissions, catalogue, dropped, reports)
    return replace(dataset, event_shards=shards)
