"""Judge a model on stays that it never saw: overall, by subgroup, and against the baseline."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.evaluation.baseline import baseline_risks
from pulse_interop.evaluation.provenance import training_rule, unseen_stays
from pulse_interop.model import eligibility
from pulse_interop.model.inference import Predictions, predict
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.hours import Hours
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.splits import Split, SplitDataset, SplitRule
from pulse_interop.training.metrics import MIN_OUTCOMES, Array, Scores, count_outcomes, measure

logger = logging.getLogger(__name__)

AGE_BANDS: Final = {
    "under 45": (0, 45),
    "45 to 64": (45, 65),
    "65 to 79": (65, 80),
    "80 and over": (80, np.inf),
}


@dataclass(frozen=True)
class TaskEvaluation:
    """One task's figures. The arrays have a row for each scored stay, and are never saved."""

    target: Target
    scores: Scores
    # By "sex", "age" and "site": the groups that have enough outcomes to judge.
    subgroups: dict[str, dict[str, Scores]]
    truth: Array = field(repr=False)
    risks: Array = field(repr=False)
    baseline_risks: Array | None = field(default=None, repr=False)
    baseline: Scores | None = None
    # The model's metrics less the baseline's, on the same resamples.
    difference: Scores | None = None

    def to_json(self) -> dict[str, Any]:
        compared = {"baseline": self.baseline, "difference": self.difference}
        subgroups = {
            by: {name: scores.to_json() for name, scores in groups.items()}
            for by, groups in self.subgroups.items()
        }
        return {
            **self.scores.to_json(),
            **{name: scores.to_json() for name, scores in compared.items() if scores},
            "subgroups": subgroups,
        }


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A model's figures on one dataset, by task."""

    model: str
    version: str
    source: str
    synthetic: bool
    # The hour of prediction, or several as `--hours` takes them.
    hours: float | str
    # True only where it is shown that the model was trained on none of the scored stays. False
    # where they were scored regardless, and None where it cannot be told.
    held_out: bool | None
    stays: int
    tasks: dict[str, TaskEvaluation]
    warnings: list[str]
    # The model's training log, a row for each epoch.
    log: list[dict[str, Any]]

    def to_json(self) -> dict[str, Any]:
        """Return the contents of `metrics.json`."""
        facts = {name: value for name, value in vars(self).items() if name != "log"}
        return facts | {"tasks": {name: task.to_json() for name, task in self.tasks.items()}}

    @property
    def when(self) -> str:
        return Hours.parse(self.hours).phrase()

    def __repr__(self) -> str:
        lines = [f"{self.model} on {self.stays:,} stays of {self.source} at {self.when}"]
        lines += (
            f"  {name}: AUROC {task.scores.text('auroc')}, "
            f"average precision {task.scores.text('average_precision')}"
            for name, task in self.tasks.items()
        )
        return "\n".join([*lines, *self.warnings])


def evaluate(
    model: TrainedModel,
    dataset: Dataset,
    labels: Labels,
    split: Split | None = None,
    *,
    all_stays: bool = False,
    baseline: bool = False,
) -> Evaluation:
    """Score the labelled stays that the model never saw and would give a risk for."""
    tasks, hours = shared_tasks(model, labels), labels.question.hours
    scored = labels = labels.only(tasks)
    if baseline and split is None:
        split = SplitRule() if all_stays else training_rule(model, dataset)
    given = None if split is None else SplitDataset.of(dataset, split)
    doubt: str | None = (
        "Stays that the model was trained on, if any, are scored too and flatter it."
    )
    if not all_stays:
        unseen = unseen_stays(model, dataset, given)
        scored, doubt = scored.of_stays(unseen.stay_ids), unseen.doubt
    if given:
        scored = scored.of_stays(given.stay_ids("test"))
    if not scored:
        raise InputError(
            f"None of the cohort's {len(labels.stay_ids):,} stays is held out for testing. Name "
            "other test stays with --splits, or score them regardless with --all-stays."
        )
    trees = _baseline(model, given, labels) if baseline and given else None
    found = predict(model, dataset, scored.hours, scored.table["stay_id"])
    scored, risks, warnings = _given(model, dataset, scored, found)
    stays = dataset.stay_table.take(scored.stay_rows(dataset.stay_table))
    trees = trees and trees.take(scored.stay_rows(trees))

    results = {task.name: _evaluate_task(task, scored.table, stays, risks, trees) for task in tasks}
    warnings += [*_too_few_outcomes(results), *_unsaved_definitions(model, labels)]
    warnings += [doubt] if doubt else []
    for warning in warnings:
        logger.warning(warning)
    if found.withheld:
        warnings.append(f"Scored without what is on another scale: {', '.join(found.withheld)}.")
    return Evaluation(
        model=model.name,
        version=model.version,
        source=dataset.manifest.source,
        synthetic=dataset.manifest.synthetic,
        hours=hours.single or str(hours),
        held_out=False if all_stays else None if doubt else True,
        stays=len(scored.stay_ids),
        tasks=results,
        warnings=[*warnings, *(f"From training: {warning}" for warning in model.warnings)],
        log=model.log,
    )


def shared_tasks(model: TrainedModel, labels: Labels) -> list[Target]:
    """List the labels' tasks that the model has a head for."""
    if tasks := [task for task in labels.targets if task in model.targets]:
        return tasks
    wanted, known = (", ".join(t.name for t in some) for some in (labels.targets, model.targets))
    if {task.name for task in labels.targets} & {task.name for task in model.targets}:
        raise InputError(f"The labels of {wanted} have other classes than {model.name} learned.")
    raise InputError(f"{model.name} gives no risk of {wanted}. Its tasks are: {known or 'none'}.")


def risk_matrix(task: Target, risks: pa.Table) -> Array:
    return np.column_stack([risks[column].to_numpy() for column in task.risk_columns])


def _baseline(model: TrainedModel, data: SplitDataset, labels: Labels) -> pa.Table:
    logger.info("Fitting the LightGBM baseline on the training part.")
    draw_times = model.tokenizer.settings.draw_times
    return baseline_risks(data.dataset, labels, data.parts, draw_times=draw_times)


def _given(
    model: TrainedModel, dataset: Dataset, labels: Labels, found: Predictions
) -> tuple[Labels, pa.Table, list[str]]:
    """Keep the labels and risks that a user would be given, and say why any are not."""
    stays = dataset.stay_table.take(labels.stay_rows(dataset.stay_table))
    reasons = eligibility.reasons(model, stays, labels.hours, found)
    why = "; ".join(reason for reason, _ in Counter(reasons.drop_null().to_pylist()).most_common())
    if not reasons.null_count:
        when = labels.question.hours.phrase()
        raise InputError(f"{model.name} gives no risk for these stays at {when}: {why}.")
    refused = len(labels.where(reasons.is_valid()).stay_ids)
    # Reports show no count under 10.
    count = f"{refused:,}" if refused >= 10 else "A few"
    when = "" if labels.question.hours.single else " at some hours"
    warnings = [f"{count} stays get no risk{when}, so it is not scored. The reason: {why}."]
    has_risk = reasons.is_null()
    return labels.where(has_risk), found.risks.filter(has_risk), warnings if why else []


def _unsaved_definitions(model: TrainedModel, labels: Labels) -> list[str]:
    """Name the tasks that `--gap` or `--hospital-los` may have changed for an older model."""
    saved = model.question.tasks if model.question else {}
    names = [
        name
        for name, definition in labels.question.tasks.items()
        if not saved and definition and ("gap" in definition or definition["type"] == "long_stay")
    ]
    warning = (
        f"{model.name} was saved by a release that did not keep how {', '.join(names)} was "
        "defined. If it was trained with --gap or --hospital-los, pass such labels to --labels."
    )
    return [warning] if names else []


def _evaluate_task(
    task: Target, labels: pa.Table, stays: pa.Table, given: pa.Table, trees: pa.Table | None
) -> TaskEvaluation:
    labelled = labels[task.name].is_valid().to_numpy()
    truth, risks = task.indicators(labels)[labelled], risk_matrix(task, given)[labelled]
    stays = stays.filter(labelled)
    patient_ids = pc.coalesce(stays["patient_id"], stays["stay_id"]).combine_chunks()
    patients = patient_ids.dictionary_encode().indices.to_numpy()
    stay = stays["stay_id"].combine_chunks().dictionary_encode().indices.to_numpy()

    subgroups: dict[str, dict[str, Scores]] = {"sex": {}, "age": {}, "site": {}}
    for by, name, rows in _subgroups(stays):
        if not rows.all() and count_outcomes(truth[rows], stay[rows]) >= MIN_OUTCOMES:
            subgroups[by][name] = measure(truth[rows], risks[rows], patients[rows], stay[rows])
    result = TaskEvaluation(task, measure(truth, risks, patients, stay), subgroups, truth, risks)
    if trees is None:
        return result
    theirs = risk_matrix(task, trees)[labelled]
    return replace(
        result,
        baseline_risks=theirs,
        baseline=measure(truth, theirs, patients),
        difference=measure(truth, risks, patients, minus=theirs),
    )


def _subgroups(stays: pa.Table) -> Iterator[tuple[str, str, npt.NDArray[np.bool_]]]:
    ages = stays["age"].to_numpy()
    for name, (youngest, limit) in AGE_BANDS.items():
        yield "age", name, (ages >= youngest) & (ages < limit)
    for by in ("sex", "site"):
        for name in sorted(stays[by].unique().drop_null().to_pylist()):
            yield by, name, pc.equal(stays[by], name).fill_null(False).to_numpy()


def _too_few_outcomes(results: dict[str, TaskEvaluation]) -> list[str]:
    few = [name for name, result in results.items() if result.scores.outcomes < MIN_OUTCOMES]
    warning = (
        f"Too few outcomes to judge the model on {', '.join(few)}: the scored stays hold fewer "
        f"than {MIN_OUTCOMES}. Any figure given is mostly chance."
    )
    return [warning] if few else []
