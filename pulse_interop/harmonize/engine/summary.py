"""From what the shards report to the dataset's other tables and its manifest."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.contract import Adapter
from pulse_interop.harmonize.audit import Tally, audit_table
from pulse_interop.harmonize.engine.patients import PatientCounter
from pulse_interop.harmonize.events import ShardSummary, build_events
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.rows import Rows
from pulse_interop.harmonize.mapping import Mapping
from pulse_interop.harmonize.stays import Admissions
from pulse_interop.harmonize.stays.deaths import without_one_sided
from pulse_interop.harmonize.stays.diagnoses import harmonize_diagnoses
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import DROPPED, KINDS
from pulse_interop.schemas.fingerprint import fingerprint
from pulse_interop.schemas.manifest import Manifest, count_contents
from pulse_interop.schemas.reading import Reading
from pulse_interop.schemas.stays import OUTCOMES

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShardReport:
    summary: ShardSummary
    patients: dict[int, int]

    def to_json(self) -> dict[str, Any]:
        summary = vars(self.summary) | {"fates": list(self.summary.fates.items())}
        return {"summary": summary, "patients": list(self.patients.items())}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        summary = fields["summary"] | {"fates": Counter(dict(fields["summary"]["fates"]))}
        return cls(ShardSummary(**summary), dict(fields["patients"]))


def harmonize_shard(
    rows: Rows, stays: pa.Table, catalogue: Catalogue, counter: PatientCounter, lab_delay: float
) -> tuple[pa.Table, ShardReport]:
    """Return the events of some `stays`, of which `stay_id` and `patient_id` are read."""
    patients = counter.count(rows, stays["patient_id"].combine_chunks())
    events, summary = build_events(rows, stays["stay_id"].combine_chunks(), catalogue, lab_delay)
    return events, ShardReport(summary, patients)


def ids_of(admissions: Admissions, stays: range) -> pa.Table:
    # Copied, since a slice would take every stay's ids with it to a cluster's worker.
    return admissions.ids.take(pa.array(stays, pa.int64()))


def summarize(
    adapter: Adapter[Any],
    mapping: Mapping,
    admissions: Admissions,
    catalogue: Catalogue,
    dropped: Tally,
    shards: Iterable[ShardReport],
) -> Dataset:
    """Return the dataset without its event shards."""
    summaries, fates, patients = [], Counter(dropped), Counter[int]()
    for shard in shards:
        fates.update(shard.summary.fates)
        patients.update(shard.patients)
        # Each shard's counts are let go, since those of a large source would fill the memory.
        summaries.append(replace(shard.summary, fates=Counter()))
    stays = admissions.finish(_last_records(summaries))
    diagnoses, diagnosis_audit = harmonize_diagnoses(adapter.diagnoses(), stays, admissions.visits)
    audit = audit_table([*catalogue.audit(fates), *admissions.audit, *diagnosis_audit])
    audit = PatientCounter(catalogue).with_counts(audit, patients)
    kept = audit.filter((pc.field("table") == "events") & pc.field("reason").is_null())
    kept_kinds = kept["kind"].unique().to_pylist()
    unread = list(adapter.unread())
    for sentence in unread:
        logger.warning(sentence)
    manifest = Manifest(
        source=adapter.name,
        outcomes=without_one_sided(_declared(adapter, "outcomes", OUTCOMES), stays),
        kinds=[kind for kind in _declared(adapter, "kinds", KINDS) if kind in kept_kinds],
        fingerprint=fingerprint(stays, diagnoses, (one.digest for one in summaries)),
        options=adapter.options.model_dump(mode="json", by_alias=True),
        counts=count_contents(stays, audit),
        synthetic=adapter.synthetic,
        reading=Reading(adapter.name, mapping.site_rows, adapter.options.meaningful()),
        unread=unread,
    )
    lost = [dict(zip(DROPPED.names, row, strict=True)) for one in summaries for row in one.dropped]
    in_order = pa.Table.from_pylist(lost, DROPPED).sort_by(
        [(n, "ascending") for n in DROPPED.names]
    )
    return Dataset(manifest, stays, [], diagnoses, audit, dropped_table=in_order)


def _last_records(shards: Sequence[ShardSummary]) -> pl.DataFrame:
    names = ("last_known", "last_heart_rate", "last_timed")
    times = {name: [time for shard in shards for time in getattr(shard, name)] for name in names}
    return pl.DataFrame(times).cast(pl.Int64, strict=False)


def _declared(adapter: Adapter[Any], what: str, known: Sequence[str]) -> list[str]:
    declared = set(getattr(adapter, what))
    if unknown := declared - set(known):
        raise InputError(
            f"The {adapter.name} adapter declares the {what} {', '.join(sorted(unknown))}. "
            f"There are only {', '.join(known)}."
        )
    return [name for name in known if name in declared]
