"""Some of a dataset's stays, as a dataset that remembers where they came from."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.outputs import Output
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import (
    Dataset,
    FilteredShard,
    Shard,
    open_dataset,
    shard_path,
    write_all_but_events,
)
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import AUDIT, EVENTS
from pulse_interop.schemas.fingerprint import events_digest, fingerprint
from pulse_interop.schemas.manifest import FORMAT_VERSION, count_contents
from pulse_interop.schemas.parquet import write_parquet
from pulse_interop.schemas.variables import variables

logger = logging.getLogger(__name__)

_ITEM: Final = ["code", "event", "kind", "unit"]


def subset(whole: Dataset, stay_ids: list[str], out: str | Path | None, overwrite: bool) -> Dataset:
    """See `Dataset.subset`."""
    if out is None:
        return _chosen(whole, stay_ids, lambda events: None)
    shards = [one.file if isinstance(one, FilteredShard) else one for one in whole.event_shards]
    with Output(out, written.DATASET, overwrite, [whole, shards]).claimed() as output:
        checksums: dict[str, int] = {}

        def write_shard(events: pa.Table) -> None:
            path = shard_path(output.draft, len(checksums))
            checksums[path.name] = write_parquet(events, path)

        (output.draft / "events").mkdir()
        chosen = _chosen(whole, stay_ids, write_shard)
        if not checksums:
            write_shard(EVENTS.empty_table())
        write_all_but_events(chosen, output.draft, checksums)
        output.publish()
    return open_dataset(Path(out).expanduser())


def _chosen(whole: Dataset, stay_ids: list[str], on_shard: Callable[[pa.Table], None]) -> Dataset:
    wanted = pc.field("stay_id").isin(pa.array(stay_ids, pa.string()))
    stays, diagnoses = whole.stay_table.filter(wanted), whole.diagnosis_table.filter(wanted)
    if unknown := sorted(set(stay_ids) - set(stays["stay_id"].to_pylist())):
        raise InputError(
            f"The dataset lacks {len(unknown):,} of these stays, such as {unknown[0]}."
        )
    if not stay_ids:
        raise InputError("A subset needs at least one stay.")

    shards: list[Shard] = []
    digests = []
    items: Counter[tuple[Any, ...]] = Counter()
    for shard, events in zip(whole.event_shards, whole.shards(encoded=True), strict=True):
        # Encoded afresh, or the other patients' ids and texts would stay in the dictionaries.
        plain = events.filter(wanted).cast(EVENTS).combine_chunks()
        if plain.num_rows:
            [events] = replace(whole, event_shards=[plain]).shards(encoded=True)
            on_shard(events)
            shards.append(_filtered(shard, plain))
            digests.append(events_digest(events))
            for item in events.group_by(_ITEM).aggregate([([], "count_all")]).to_pylist():
                items[tuple(item[name] for name in _ITEM)] += item["count_all"]

    audit = _audit(whole.audit_table, items)
    manifest = replace(
        whole.manifest,
        outcomes=_outcomes(whole, stays),
        fingerprint=fingerprint(stays, diagnoses, digests),
        counts=count_contents(stays, audit),
        format_version=FORMAT_VERSION,
        origin=whole.manifest.origin or whole.manifest.fingerprint,
    )
    dropped = whole.dropped_table.filter(wanted)
    return Dataset(manifest, stays, shards, diagnoses, audit, dropped_table=dropped)


def _filtered(shard: Shard, events: pa.Table) -> Shard:
    if isinstance(shard, pa.Table):
        return events
    file = shard.file if isinstance(shard, FilteredShard) else shard
    return FilteredShard(file, events["stay_id"].unique())


def _outcomes(whole: Dataset, stays: pa.Table) -> list[str]:
    """A readmission is found among the patient's other stays, so it needs them all."""
    outcomes = whole.manifest.outcomes
    of_patients = whole.stay_table.filter(pc.field("patient_id").isin(stays["patient_id"].unique()))
    if "readmission" not in outcomes or of_patients.num_rows == stays.num_rows:
        return outcomes
    logger.warning("The subset lacks some of its patients' stays, so readmission is unknown in it.")
    return [name for name in outcomes if name != "readmission"]


def _audit(whole: pa.Table, items: Counter[tuple[Any, ...]]) -> pa.Table:
    """Count the subset's events. The whole's audit does not say whose the dropped rows were."""
    labels, units = defaultdict(set), defaultdict(set)
    kept = whole.filter((pc.field("table") == "events") & pc.field("reason").is_null())
    for entry in kept.to_pylist():
        key = entry["code"], entry["variable"] or entry["code"]
        labels[key].add(entry["label"])
        units[key].add((entry["source_unit"], entry["factor"]))
    entries = []
    for (code, event, kind, unit), rows in items.items():
        variable = event if event in variables() else None
        # Where a code had several labels or units, it is not known which these stays had.
        source_unit, factor = _only(units[code, event]) or (unit, None)
        entries.append(
            {"table": "events", "code": code, "label": _only(labels[code, event])}
            | {"variable": variable, "kind": kind, "source_unit": source_unit, "unit": unit}
            | {"factor": factor, "rows": rows}
        )
    return pa.Table.from_pylist(entries, AUDIT).sort_by(
        [(name, "ascending") for name in AUDIT.names]
    )


def _only(values: set[Any]) -> Any:
    return next(iter(values)) if len(values) == 1 else None
