"""Everything in a dataset but its events: the stays, the diagnoses and the audit."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pulse_interop.adapters.contract import Adapter
from pulse_interop.harmonize.audit import Tally, audit_table
from pulse_interop.harmonize.diagnoses import harmonize_diagnoses
from pulse_interop.harmonize.events import ShardSummary
from pulse_interop.harmonize.items import Catalogue
from pulse_interop.harmonize.stays import Admissions


def assemble(
    adapter: Adapter[Any],
    admissions: Admissions,
    catalogue: Catalogue,
    dropped: Tally,
    shards: Sequence[ShardSummary],
) -> tuple[pa.Table, pa.Table, pa.Table]:
    """Return the stays, the diagnoses and the audit."""
    stays = admissions.finish(
        np.concatenate([shard.last_known for shard in shards]),
        np.concatenate([shard.last_heart_rate for shard in shards]),
    )
    diagnoses, diagnosis_audit = harmonize_diagnoses(adapter.diagnoses(), stays)
    fates = Counter(dropped)
    for shard in shards:
        fates.update(shard.fates)
    audit = audit_table([*catalogue.audit(fates), *admissions.audit, *diagnosis_audit])
    return stays, diagnoses, audit
