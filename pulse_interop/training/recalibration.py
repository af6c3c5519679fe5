"""Fit a model's risks to a site's outcomes, with no training: a scale and a shift for each task."""

import logging
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from pulse_interop.model import eligibility
from pulse_interop.model.heads import risks_of
from pulse_interop.model.inference import predict
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.splits import SplitDataset
from pulse_interop.training.calibration import calibrate
from pulse_interop.training.corpus import stage_of
from pulse_interop.training.metrics import MIN_OUTCOMES, count_distinct, count_outcomes
from pulse_interop.training.settings import load_settings

logger = logging.getLogger(__name__)


def recalibrate(model: TrainedModel, data: SplitDataset, labels: Labels) -> TrainedModel:
    """Return a copy of the model that is calibrated to `labels`, which are some of `data`'s."""
    tasks = [task for task in labels.targets if task in model.targets and task.kind != "regression"]
    if len(tasks) < len(labels.targets):
        others = ", ".join(task.name for task in labels.targets if task not in tasks)
        raise InputError(
            f"Only a risk that {model.name} was trained for can be recalibrated, and not {others}. "
            "Use `finetune` for that."
        )
    found = predict(model, data.dataset, labels.hours, labels.table["stay_id"])
    stay = labels.stay_rows(data.dataset.stay_table)
    reasons = eligibility.reasons(model, data.dataset.stay_table.take(stay), labels.hours, found)
    given = reasons.is_null().to_numpy(zero_copy_only=False)
    if not given.any():
        raise InputError(f"{model.name} gives no risk for these stays: {reasons[0]}.")
    labels, stay, before = labels.where(given), stay[given], found.logits[given]

    network = deepcopy(model.network)
    truth, columns = np.full_like(before, np.nan), network.heads.columns
    for task in tasks:
        truth[:, columns[task]] = task.indicators(labels.table)
    after = calibrate(network.heads, before, truth, stay)

    risks = [risks_of(columns, torch.from_numpy(logits)).numpy() for logits in (before, after)]
    for task in (task for task in tasks if task.kind == "binary"):
        column = columns[task].start
        known = ~np.isnan(truth[:, column])
        observed, old, new = (one[known, column].mean() for one in (truth, *risks))
        logger.info(
            f"{task.name}: {observed:.1%} had the outcome. The mean risk was {old:.1%}, and is "
            f"now {new:.1%}."
        )
    few = [
        task.name for task in tasks if count_outcomes(truth[:, columns[task]], stay) < MIN_OUTCOMES
    ]
    warning = (
        f"Recalibrated on fewer than {MIN_OUTCOMES} outcomes of {', '.join(few)}, so those risks "
        "were moved only a little, and may still be too high or too low."
    )
    if few:
        logger.warning(warning)
    stage = stage_of(data, "finetune", count_distinct(stay), load_settings(start=model))
    return replace(
        model,
        network=network,
        history=[*model.history, replace(stage, stage="recalibrate", settings={})],
        warnings=[*model.warnings, warning] if few else model.warnings,
    )
