"""What a model keeps of each dataset that trained it. None of it identifies a patient."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Final, Self

import pyarrow as pa

from pulse_interop.model.charting import Charting, charting_from_json
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.reading import Reading

# The data of the bundled model up to format 2, whose stages did not say that they were public.
_FORMAT_2_PUBLIC_DATA: Final = "99498e9b9daea77e43cee16554abe9b8"


@dataclass(frozen=True)
class Stage:
    """One dataset's part in pretraining or fine-tuning."""

    stage: str
    source: str
    synthetic: bool
    fingerprint: str
    # The split, as `SplitDataset.rule`.
    rule: dict[str, Any]
    stays: int
    settings: dict[str, Any]
    # See `dataset_digests`.
    digests: tuple[str, ...] = ()
    # True for the open datasets that trained the bundled model, and false for a site's own.
    public: bool = False
    # None for a model of format 2 or earlier, which did not keep it.
    reading: Reading | None = None
    charting: dict[str, Charting] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        implied = {"public": fields["fingerprint"] == _FORMAT_2_PUBLIC_DATA}
        parsed = {
            "digests": tuple(fields.get("digests", ())),
            "reading": Reading.from_json(fields["reading"]) if fields.get("reading") else None,
            "charting": charting_from_json(fields.get("charting", {})),
        }
        return cls(**{**implied, **fields, **parsed})

    def has_same_ids(self, dataset: Dataset) -> bool:
        """Whether the dataset is shown to give this stage's patients the ids that they had then."""
        return not {self.fingerprint, *self.digests}.isdisjoint(dataset_digests(dataset))


def dataset_digests(dataset: Dataset) -> tuple[str, ...]:
    """Return digests that two datasets share only if they are, or were cut from, the same stays.

    Each is of a whole dataset, so none can be traced to a patient. The last is of the stays alone,
    and outlasts a new mapping.
    """
    stays: pa.Table = dataset.stay_table.select(["stay_id", "patient_id", "age", "sex", "los"])
    of_stays = hashlib.sha256(repr(stays.sort_by("stay_id").to_pydict()).encode()).hexdigest()[:32]
    manifest = dataset.manifest
    return tuple(filter(None, (manifest.fingerprint, manifest.origin, of_stays)))
