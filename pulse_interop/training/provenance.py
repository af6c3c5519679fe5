"""Which stays a model has never seen, told from its split rules alone."""

import logging
from typing import Any

import pyarrow.compute as pc

from pulse_interop.model.trained import Stage, TrainedModel
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.splits import split, split_rule
from pulse_interop.training.corpus import stays_in

logger = logging.getLogger(__name__)


def unseen_stays(model: TrainedModel, dataset: Dataset, splits: Any = None) -> list[str]:
    """List the stays that no stage of training used; with `splits`, those of its test part."""
    table = dataset.stay_table
    given = None if splits is None else split(table, splits)
    unseen = table["stay_id"] if given is None else stays_in(given, "test")
    stages = [stage for stage in model.history if _may_overlap(stage, dataset)]
    for stage in stages:
        if "file" not in stage.rule:
            tested = stays_in(split(table, stage.rule), "test").combine_chunks()
            unseen = unseen.filter(pc.is_in(unseen, tested))
        elif given is None or split_rule(given) != stage.rule:
            raise InputError(
                f"{model.name} was trained on {stage.source} data that a file had split, and this "
                "may hold the same patients. Pass that very file to --splits or, if the model "
                "never saw these patients, pass --all-stays."
            )
    if any(stage.fingerprint != dataset.manifest.fingerprint for stage in stages):
        logger.warning(
            f"{model.name} was trained on other {dataset.manifest.source} data, which may hold the "
            "same patients, so only those that its split holds out are used. If these are other "
            "patients, pass --all-stays."
        )
    stay_ids: list[str] = unseen.to_pylist()
    return stay_ids


def _may_overlap(stage: Stage, dataset: Dataset) -> bool:
    """A dataset that has grown or was converted again keeps its source, not its fingerprint."""
    manifest = dataset.manifest
    same_kind = (stage.source, stage.synthetic) == (manifest.source, manifest.synthetic)
    return same_kind or stage.fingerprint == manifest.fingerprint
