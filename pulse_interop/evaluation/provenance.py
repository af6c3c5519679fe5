"""Which stays a model has never seen, told from its split rules alone, and whether that is sure."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.model.stages import Stage
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.splits import SplitDataset, SplitRule

# Any other source's data can be edited in pandas and read again as plain tables.
_OF_UNKNOWN_ORIGIN: Final = "table"


@dataclass(frozen=True)
class Unseen:
    """The stays that every split which may apply to the data holds out."""

    stay_ids: pa.Array
    # Why the model may have seen some of them all the same, or None if it is shown not to have.
    doubt: str | None


def unseen_stays(
    model: TrainedModel, dataset: Dataset, given: SplitDataset | None = None
) -> Unseen:
    """Leave out the stays that any stage of training used. `given` is the user's own split."""
    stays = dataset.stay_table
    unseen = np.ones(len(stays), dtype=bool)
    for stage in (stage for stage in model.history if _may_overlap(stage, dataset)):
        if "file" not in stage.rule:
            parts = SplitRule.from_json(stage.rule).parts(stays)
            unseen &= np.asarray(pc.equal(parts, "test").fill_null(False))
        elif given and given.follows(stage.rule):
            unseen &= np.asarray(pc.is_in(stays["stay_id"], given.stay_ids("test")))
        else:
            raise InputError(
                f"{model.name} was trained on {stage.source} data that a file had split, and this "
                "may hold the same patients. Pass that very file to --splits or, if the model "
                "never saw these patients, pass --all-stays."
            )
    doubts = (_doubt(model.name, stage, dataset) for stage in reversed(model.history))
    return Unseen(
        stays["stay_id"].filter(unseen).combine_chunks(), next(filter(None, doubts), None)
    )


def training_rule(model: TrainedModel, dataset: Dataset) -> SplitRule | None:
    """Return the rule that last split this data for the model, or None for an outside cohort."""
    stages = (stage for stage in reversed(model.history) if _may_overlap(stage, dataset))
    rule = next((stage.rule for stage in stages), None)
    return SplitRule.from_json(rule) if rule and "file" not in rule else None


def may_have_trained_on(model: TrainedModel, dataset: Dataset) -> bool:
    """Whether the data may have shaped the weights. Recalibrating fits too little to count."""
    stages = (stage for stage in model.history if stage.stage != "recalibrate")
    return any(_may_overlap(stage, dataset) for stage in stages)


def split_seed(model: TrainedModel) -> int:
    """Return the seed that a rule such as `fold=2/5` needs, to mean what it did in training."""
    stages = (stage for stage in reversed(model.history) if not stage.public)
    return next((stage.rule["seed"] for stage in stages if "seed" in stage.rule), 0)


def _may_overlap(stage: Stage, dataset: Dataset) -> bool:
    """A dataset that has grown or was exported again keeps its source, not its fingerprint."""
    manifest = dataset.manifest
    return (
        (stage.source, stage.synthetic) == (manifest.source, manifest.synthetic)
        or (manifest.source == _OF_UNKNOWN_ORIGIN and not stage.public)
        or stage.has_same_ids(dataset)
    )


def _doubt(model: str, stage: Stage, dataset: Dataset) -> str | None:
    manifest = dataset.manifest
    if stage.has_same_ids(dataset):
        return None
    if _may_overlap(stage, dataset):
        return (
            f"{model} was trained on {stage.source} data that may hold these patients, so only "
            "those that its split holds out are used. That leaves out its training patients only "
            "if they have kept their ids. If these are other patients, pass --all-stays."
        )
    # Plain tables do not say whether their patients are invented, or from an open dataset.
    is_apart = stage.public or stage.synthetic != manifest.synthetic
    if is_apart and manifest.source != _OF_UNKNOWN_ORIGIN and stage.source != _OF_UNKNOWN_ORIGIN:
        return None
    return (
        f"{model} was trained on {stage.source} data. Nothing shows whether these are other "
        "patients, so all are used. Any that it was trained on would flatter it."
    )
