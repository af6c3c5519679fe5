"""What a dataset says about itself: its source, its counts and its fingerprint."""

import hashlib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.contract import Adapter
from pulse_interop.harmonize.events import ShardSummary
from pulse_interop.schemas.dataset import Dataset, Manifest
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import KINDS
from pulse_interop.schemas.stays import OUTCOMES


def with_manifest(
    adapter: Adapter[Any],
    tables: tuple[pa.Table, pa.Table, pa.Table],
    shards: Sequence[ShardSummary],
) -> Dataset:
    """Return the dataset without its event shards. `tables` are its stays, diagnoses and audit."""
    stays, diagnoses, audit = tables
    of_events = audit.filter(pc.field("table") == "events")
    kept = of_events.filter(pc.field("reason").is_null())
    read, events = _rows(of_events), _rows(kept)
    kept_kinds = kept["kind"].unique().to_pylist()
    contents = (stays["stay_id"].to_pylist(), [count for shard in shards for count in shard.events])
    manifest = Manifest(
        source=adapter.name,
        outcomes=_declared(adapter, "outcomes", OUTCOMES),
        kinds=[kind for kind in _declared(adapter, "kinds", KINDS) if kind in kept_kinds],
        fingerprint=hashlib.sha256(repr(contents).encode()).hexdigest()[:32],
        options=adapter.options.model_dump(mode="json", by_alias=True),
        counts={
            "stays": stays.num_rows,
            "patients": len(stays["patient_id"].unique()),
            "rows_read": read,
            "events": events,
            "mapped_events": _rows(kept.filter(pc.field("variable").is_valid())),
            "rows_dropped": read - events,
        },
        synthetic=adapter.synthetic,
    )
    return Dataset(manifest, stays, [], diagnoses, audit)


def _rows(audit: pa.Table) -> int:
    return int(audit["rows"].to_numpy().sum())


def _declared(adapter: Adapter[Any], what: str, known: Sequence[str]) -> list[str]:
    declared = set(getattr(adapter, what))
    if unknown := declared - set(known):
        raise InputError(
            f"The {adapter.name} adapter declares the {what} {', '.join(sorted(unknown))}. "
            f"There are only {', '.join(known)}."
        )
    return [name for name in known if name in declared]
