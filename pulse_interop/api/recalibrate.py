"""Fit a model's risks to a site's outcomes, without training it."""

import logging
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pulse_interop.api.evaluate import question_for
from pulse_interop.api.inputs import Input
from pulse_interop.api.labels import labels_of, recognised
from pulse_interop.api.outputs import writing
from pulse_interop.api.predict import Model
from pulse_interop.api.questions import TasksLike, require_same_tasks
from pulse_interop.evaluation.provenance import may_have_trained_on, split_seed, training_rule
from pulse_interop.model.trained import load_trained
from pulse_interop.schemas import written
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.cohorts import CohortLike
from pulse_interop.tasks.hours import HoursLike
from pulse_interop.tasks.splits import Part, SplitDataset, SplitLike, SplitRule, as_split
from pulse_interop.tasks.stay_files import TableLike
from pulse_interop.training import recalibration

logger = logging.getLogger(__name__)


def recalibrate(
    model: Model | str | Path,
    data: object,
    out: str | Path | None = None,
    *,
    tasks: TasksLike | None = None,
    hours: HoursLike | None = None,
    labels: "TableLike | None" = None,
    cohort: CohortLike | None = None,
    splits: "SplitLike | None" = None,
    device: str | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> Model:
    """Return the model with its risks fitted to this data's outcomes. No ranking changes.

    By default the fit is over all the model's tasks and hours, since it applies at every hour. The
    split's test part is left for `evaluate`, and so is the training part of data that may have
    trained the model.
    """
    trained = model.trained if isinstance(model, Model) else load_trained(model, device)
    risks = [task.name for task in trained.targets if task.kind != "regression"]
    if hours is None and labels is None:
        hours = trained.hours
    saved, asked = question_for(trained, risks, tasks, hours, labels, cohort)
    rule = None if splits is None else as_split(splits, split_seed(trained))
    given = Input(data, source, mapping, options)
    inputs = [*given.locations, model, tasks, labels, splits]
    with writing(out, written.MODEL, overwrite, inputs) as folder, given.opened(trained) as dataset:
        found = recognised(dataset, labels_of(dataset, asked))
        require_same_tasks(saved, found.question)
        rule, is_seen = (
            rule or training_rule(trained, dataset),
            may_have_trained_on(trained, dataset),
        )
        if is_seen and rule is None:
            raise InputError(
                f"{trained.name} was trained on such data, which a file had split. Pass a file to "
                "--splits whose validation part it was not trained on."
            )
        split = SplitDataset.of(dataset, rule or SplitRule())
        parts: list[Part] = ["validation"] if is_seen else ["train", "validation"]
        found = found.of_stays(pa.concat_arrays(list(map(split.stay_ids, parts))))
        if not found:
            raise InputError(f"No labelled stay is in the {' or '.join(parts)} part of the split.")
        logger.info(f"Fitting on {len(found.stay_ids):,} stays, of the parts: {', '.join(parts)}.")
        fitted = recalibration.recalibrate(trained, split, found)
        if folder:
            fitted.write(folder)
    return Model(replace(fitted, name=Path(out).name if out else "unsaved"))
