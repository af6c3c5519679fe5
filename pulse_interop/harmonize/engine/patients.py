"""How many patients have each unit and label of a code, which decides what a report may show."""

from collections import Counter

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.rows import Rows
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.dataset import PATIENT_COUNTS


class PatientCounter:
    """Counts rows that lie in a stay, whether they are then kept or dropped."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._numbers: dict[tuple[str, str | None, str | None], int] = {}
        items = list(zip(catalogue.items, catalogue.meanings, strict=True))
        units = [("source_unit", meaning.code, meaning.source_unit) for _, meaning in items]
        labels = [("label", meaning.code, item.label) for item, meaning in items]
        self._of_items = [
            np.array([self._numbers.setdefault(name, len(self._numbers)) for name in names], int)
            for names in (units, labels)
        ]

    def count(self, rows: Rows, patient_ids: pa.Array) -> dict[int, int]:
        """Count one shard's patients. `patient_ids` go by its stays."""
        names = len(self._numbers) or 1
        stays, items = rows.stays_with_items()
        patients = patient_ids.dictionary_encode().indices.to_numpy().astype(np.int64)[stays]
        pairs = np.concatenate([patients * names + numbers[items] for numbers in self._of_items])
        found, counts = np.unique(_distinct(pairs) % names, return_counts=True)
        return dict(zip(found.tolist(), counts.tolist(), strict=True))

    def with_counts(self, audit: pa.Table, totals: Counter[int]) -> pa.Table:
        """Add the sum of the shards' counts to the audit. A patient lies whole in one shard."""
        for column, counted in PATIENT_COUNTS.items():
            entries = zip(
                *audit.select(["table", "code", column]).to_pydict().values(), strict=True
            )
            patients = [
                totals[self._numbers[column, code, text]] if table == "events" else None
                for table, code, text in entries
            ]
            audit = audit.append_column(counted, pa.array(patients, pa.int64()))
        return audit


def _distinct(keys: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    # Several times faster than np.unique, which hashes.
    in_order = np.sort(keys.astype(np.min_scalar_type(max(keys.max(initial=0), 2**16))))
    return in_order[changes(in_order)].astype(np.int64)
