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

from pulse_interop.model import eligibility
from pulse_interop.model.inference import Predictions, predict, stay_rows
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target, targets
from pulse_interop.tasks.label_files import label_hours
from pulse_interop.tasks.splits import split
from pulse_interop.training.baseline import baseline_risks
from pulse_interop.training.metrics import MIN_OUTCOMES, Array, Scores, count_outcomes, measure
from pulse_interop.training.provenance import unseen_stays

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
    hours: float
    # False when stays that the model may have been trained on were scored too.
    held_out: bool
    stays: int
    tasks: dict[str, TaskEvaluation]
    warnings: list[str]
    # The model's training log, a row for each epoch.
    log: list[dict[str, Any]]

    def to_json(self) -> dict[str, Any]:
        """Return the contents of `metrics.json`."""
        facts = {name: value for name, value in vars(self).items() if name != "log"}
        return facts | {"tasks": {name: task.to_json() for name, task in self.tasks.items()}}

    def __repr__(self) -> str:
        lines = [f"{self.model} on {self.stays:,} stays of {self.source} at hour {self.hours:g}"]
        lines += (
            f"  {name}: AUROC {task.scores.text('auroc')}, "
            f"average precision {task.scores.text('average_precision')}"
            for name, task in self.tasks.items()
        )
        return "\n".join([*lines, *self.warnings])


def evaluate(
    model: TrainedModel,
    dataset: Dataset,
    labels: pa.Table,
    splits: Any = None,
    *,
    all_stays: bool = False,
    baseline: bool = False,
) -> Evaluation:
    """Score the labelled stays that the model never saw and would give a risk for."""
    hours, tasks = label_hours(labels), shared_tasks(model, labels)
    labels = labels.select(["stay_id", *(task.name for task in tasks)])
    scored = labels if all_stays else among(labels, unseen_stays(model, dataset, splits))
    if baseline or splits is not None:
        parts = split(dataset.stay_table, _split_rule(model, dataset, splits, all_stays))
        scored = among(scored, parts.filter(pc.field("part") == "test")["stay_id"])
    if not scored.num_rows:
        raise InputError(
            f"None of the cohort's {labels.num_rows:,} stays is held out for testing. Name other "
            "test stays with --splits, or score them regardless with --all-stays."
        )
    found = predict(model, dataset, hours, scored["stay_id"])
    risks, warnings = _given(model, dataset, found, hours)
    scored = among(scored, risks["stay_id"])
    stays = dataset.stay_table.take(stay_rows(dataset.stay_table, scored["stay_id"]))
    rival = None
    if baseline:
        logger.info("Fitting the LightGBM baseline on the training part.")
        draw_times = model.tokenizer.settings.draw_times
        rival = baseline_risks(dataset, labels, parts, hours, draw_times=draw_times)
        rival = among(rival, scored["stay_id"])

    results = {task.name: _evaluate_task(task, scored, stays, risks, rival) for task in tasks}
    warnings += _too_few_outcomes(results)
    if all_stays:
        warnings.append(
            "Stays that the model was trained on, if any, are scored too and flatter it."
        )
    for warning in warnings:
        logger.warning(warning)
    if found.withheld:
        warnings.append(f"Scored without what is on another scale: {', '.join(found.withheld)}.")
    return Evaluation(
        model=model.name,
        version=model.version,
        source=dataset.manifest.source,
        synthetic=dataset.manifest.synthetic,
        hours=hours,
        held_out=not all_stays,
        stays=scored.num_rows,
        tasks=results,
        warnings=[*warnings, *(f"From training: {warning}" for warning in model.warnings)],
        log=model.log,
    )


def shared_tasks(model: TrainedModel, labels: pa.Table) -> list[Target]:
    """List the labels' tasks that the model has a head for."""
    if tasks := [task for task in targets(labels) if task in model.targets]:
        return tasks
    wanted, known = (", ".join(t.name for t in some) for some in (targets(labels), model.targets))
    raise InputError(
        f"{model.name} gives no risk of {wanted} with these classes. It has: {known or 'none'}."
    )


def among(table: pa.Table, stay_ids: Any) -> pa.Table:
    """Keep the rows of these stays."""
    return table.filter(pc.is_in(table["stay_id"], pa.array(stay_ids, pa.string())))


def risk_matrix(task: Target, risks: pa.Table) -> Array:
    return np.column_stack([risks[column].to_numpy() for column in task.risk_columns])


def _split_rule(model: TrainedModel, dataset: Dataset, splits: Any, all_stays: bool) -> Any:
    """The split that was asked for, or else the one that trained the model on this source."""
    if splits is not None or all_stays:
        return splits
    here = [stage.rule for stage in model.history if stage.source == dataset.manifest.source]
    return here[-1] if here and "file" not in here[-1] else None


def _given(
    model: TrainedModel, dataset: Dataset, found: Predictions, hours: float
) -> tuple[pa.Table, list[str]]:
    """Keep the risks that a user would be given, and say why any are not."""
    stay_ids = found.risks["stay_id"]
    stays = dataset.stay_table.take(stay_rows(dataset.stay_table, stay_ids))
    reasons = eligibility.reasons(model, stays, np.full(len(stay_ids), hours), found)
    why = "; ".join(reason for reason, _ in Counter(reasons.drop_null().to_pylist()).most_common())
    if not reasons.null_count:
        raise InputError(f"{model.name} gives no risk for these stays at hour {hours:g}: {why}.")
    # Reports show no count under 10.
    count = f"{refused:,}" if (refused := len(reasons) - reasons.null_count) >= 10 else "Under 10"
    warnings = [f"{count} stays get no risk, and are not scored: {why}."] if why else []
    return found.risks.filter(reasons.is_null()), warnings


def _evaluate_task(
    task: Target, labels: pa.Table, stays: pa.Table, given: pa.Table, rival: pa.Table | None
) -> TaskEvaluation:
    labelled = labels[task.name].is_valid().to_numpy()
    truth, risks = task.indicators(labels)[labelled], risk_matrix(task, given)[labelled]
    stays = stays.filter(labelled)
    patient_ids = pc.coalesce(stays["patient_id"], stays["stay_id"]).combine_chunks()
    patients = patient_ids.dictionary_encode().indices.to_numpy()

    subgroups: dict[str, dict[str, Scores]] = {"sex": {}, "age": {}, "site": {}}
    for by, name, rows in _subgroups(stays):
        if not rows.all() and count_outcomes(truth[rows]) >= MIN_OUTCOMES:
            subgroups[by][name] = measure(truth[rows], risks[rows], patients[rows])
    result = TaskEvaluation(task, measure(truth, risks, patients), subgroups, truth, risks)
    if rival is None:
        return result
    theirs = risk_matrix(task, rival)[labelled]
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
