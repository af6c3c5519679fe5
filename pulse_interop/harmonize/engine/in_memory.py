"""Conversion without a disk, for an input that fits in memory, such as one patient's bundle."""

import math
from dataclasses import replace
from typing import Any

from pulse_interop.adapters.contract import Adapter
from pulse_interop.harmonize.assemble import assemble
from pulse_interop.harmonize.audit import renumbered_tally
from pulse_interop.harmonize.engine.budget import Budget
from pulse_interop.harmonize.engine.manifest import with_manifest
from pulse_interop.harmonize.engine.runs import (
    count_rows,
    join_rows,
    of_stays,
    plan_shards,
    renumbered,
    sorted_runs,
)
from pulse_interop.harmonize.events import build_events
from pulse_interop.harmonize.gather import Gatherer
from pulse_interop.harmonize.items import Catalogue
from pulse_interop.harmonize.mapping import Mapping
from pulse_interop.harmonize.placement import StayIndex
from pulse_interop.harmonize.rows import Rows
from pulse_interop.harmonize.stays import harmonize_stays
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.events import EVENTS


def convert_in_memory(adapter: Adapter[Any], mapping: Mapping) -> Dataset:
    """Give the same tables as `convert_to_folder`, by the same steps."""
    admissions = harmonize_stays(adapter.stays())
    stays = admissions.table
    gatherer = Gatherer(StayIndex(stays))
    records = (frame for part in adapter.parts() for frame in adapter.records(part))
    runs = list(sorted_runs(gatherer.rows(records), math.inf))
    catalogue = Catalogue(gatherer.items, mapping)
    numbers = catalogue.numbers_of(gatherer.items)
    gathered = renumbered(join_rows(runs), numbers)

    shards, summaries = [], []
    for shard in plan_shards(count_rows(gathered), stays, Budget().shard_rows):
        rows = Rows.from_table(
            of_stays(gathered, shard), shard.start, catalogue, adapter.options.lab_delay
        )
        events, summary = build_events(rows, admissions.stay_ids(shard), catalogue)
        shards.append(events.cast(EVENTS))
        summaries.append(summary)
    dropped = renumbered_tally(gatherer.dropped, numbers)
    tables = assemble(adapter, admissions, catalogue, dropped, summaries)
    return replace(with_manifest(adapter, tables, summaries), event_shards=shards)
