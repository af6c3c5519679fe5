"""The paper's studies, on any input."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pulse_interop.api.evaluate import writing_predictions
from pulse_interop.api.inputs import Input
from pulse_interop.api.labels import labels_of
from pulse_interop.api.predict import Model
from pulse_interop.api.questions import TasksLike
from pulse_interop.api.train import (
    SCRATCH,
    ModelLike,
    finetuning_plan,
    overrides,
    training_question,
)
from pulse_interop.evaluation.experiments.experiment import Experiment
from pulse_interop.evaluation.experiments.runner import conduct
from pulse_interop.evaluation.experiments.studies import STUDIES
from pulse_interop.outputs import Output
from pulse_interop.schemas import written
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.lists import listed
from pulse_interop.tasks.cohorts import CohortLike
from pulse_interop.tasks.hours import USUAL_HOUR, Hours, HoursLike
from pulse_interop.tasks.splits import SplitLike, SplitRule, as_split
from pulse_interop.tasks.stay_files import TableLike
from pulse_interop.training.settings import Settings, read_settings


def experiment(
    name: str,
    data: object,
    out: str | Path,
    *,
    values: str | float | Iterable[object] | None = None,
    seeds: int = 3,
    start: ModelLike | None = None,
    preset: str | None = None,
    tasks: TasksLike | None = None,
    hours: HoursLike | None = None,
    labels: "TableLike | None" = None,
    cohort: CohortLike | None = None,
    splits: "SplitLike | None" = None,
    all_stays: bool = False,
    baseline: bool = False,
    predictions: str | Path | None = None,
    epochs: int | None = None,
    device: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> pd.DataFrame:
    """Run a study, write its tables and plot into `out`, and return its summary.

    `values` replaces the study's own folds, percentages, hours and so on. The training options are
    those of `finetune`. Called again, it does only the runs that `out` lacks.

    Cross-validation also takes `splits="site"` for folds by hospital, `baseline` to train LightGBM
    on each fold, and a file for the out-of-fold `predictions`.
    """
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. The studies are: {', '.join(STUDIES)}.")
    if seeds < 1:
        raise InputError(f"`seeds` must be 1 or more, not {seeds}.")
    study = STUDIES[name]
    texts = listed(study.values if values is None else values)
    has_folds = name == "cross-validation"
    if (baseline or predictions) and not has_folds:
        raise InputError("--baseline and --predictions are for the study cross-validation only.")
    if predictions and len(texts) > 1:
        raise InputError("--predictions needs one number of folds in --values.")
    changed = overrides(settings, {"finetune.epochs": epochs, "device": device})
    if not (start or preset or "preset" in {**changed, **read_settings(config)}):
        preset = study.preset
    earlier, plan = finetuning_plan(start, preset, config, changed)

    def settings_with(changes: Mapping[str, object]) -> Settings:
        loaded = Model(earlier) if earlier else SCRATCH
        return finetuning_plan(loaded, preset, config, {**changed, **changes})[1]

    # The paper's studies are at one hour.
    when = USUAL_HOUR if hours is None and labels is None else hours
    asked = training_question(plan, tasks, when, cohort, labels)
    split = None if splits is None else as_split(splits, plan.split_seed)
    by_site = has_folds and isinstance(split, SplitRule) and split.test_sites == ()
    given = Input(data, source, mapping, options)
    inputs = [*given.locations, start, tasks, labels, splits, config]
    # The same experiment goes on in its folder, so `conduct` decides whether it may be replaced.
    output = Output(out, written.EXPERIMENT, overwrite=True, inputs=inputs)
    with (
        writing_predictions(predictions, out, overwrite, inputs) as file,
        output.claimed(),
        given.opened(earlier) as dataset,
    ):
        whole = Experiment(
            study=name,
            dataset=dataset,
            labels=labels_of(dataset, asked),
            labels_at=lambda hour: labels_of(dataset, replace(asked, hours=Hours.parse(hour))),
            settings_with=settings_with,
            start=earlier,
            split=None if by_site else split,
            all_stays=all_stays,
            output=output,
            folds_by_site=by_site,
            baseline=baseline,
        )
        return conduct(whole, texts, seeds, overwrite=overwrite, predictions=file)
