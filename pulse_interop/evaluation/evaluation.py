"""Judge a model on stays that it never saw: overall, by group, and against others."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.evaluation.baseline import baseline_risks
from pulse_interop.evaluation.cohort import describe
from pulse_interop.evaluation.comparators import (
    Comparator,
    file_comparators,
    require_distinct_names,
    risk_matrix,
)
from pulse_interop.evaluation.curves import Curves
from pulse_interop.evaluation.findings import findings
from pulse_interop.evaluation.metrics import Scored
from pulse_interop.evaluation.predictions import prediction_table
from pulse_interop.evaluation.provenance import training_rule, unseen_stays
from pulse_interop.evaluation.results import BASELINE, Comparison, Evaluation, TaskEvaluation
from pulse_interop.evaluation.subgroups import Groups, stay_groups
from pulse_interop.evaluation.thresholds import USUAL_SILENCE, USUAL_THRESHOLDS, operating_points
from pulse_interop.model import eligibility
from pulse_interop.model.inference import predict
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.forecasts import Forecast
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.splits import Split, SplitDataset, SplitRule
from pulse_interop.tasks.stay_files import StayFile
from pulse_interop.training.metrics import MIN_OUTCOMES, Array, Numbers

logger = logging.getLogger(__name__)

BASELINE_FOLDS: Final = 5


@dataclass(frozen=True)
class Analysis:
    """Which stays are scored, and what is worked out beyond the usual figures."""

    split: Split | None = None
    all_stays: bool = False
    baseline: bool = False
    score_files: Sequence[StayFile] = ()
    group_file: StayFile | None = None
    thresholds: Sequence[float] = USUAL_THRESHOLDS
    silence: float = USUAL_SILENCE
    # These need the task language, which a host that only trains and evaluates may lack.
    sofa: Callable[[Dataset, Labels], Array] | None = None
    onsets: Callable[[Dataset, Labels], Mapping[str, Array]] | None = None


@dataclass(frozen=True)
class _Given:
    """The predictions that a user would be given. Each field has a row for each."""

    labels: Labels
    risks: pa.Table
    variables: Numbers


def evaluate(
    model: TrainedModel, dataset: Dataset, labels: Labels, analysis: Analysis
) -> Evaluation:
    """Score the labelled stays that the model never saw and would give a risk for."""
    labels, hours = labels.only(shared_tasks(model, labels)), labels.question.hours
    groups = stay_groups(dataset.stay_table, analysis.group_file)
    rule = analysis.split
    if analysis.baseline and rule is None and not analysis.all_stays:
        rule = training_rule(model, dataset)
    split = None if rule is None else SplitDataset.of(dataset, rule)
    held_out, doubt = _held_out(model, dataset, labels, split, analysis.all_stays)
    given, refused, warnings = _given(model, dataset, held_out)

    comparators = [
        comparator
        for file in analysis.score_files
        for comparator in file_comparators(file, dataset.stay_table, given.labels)
    ]
    if analysis.sofa:
        totals = analysis.sofa(dataset, given.labels)
        comparators.append(Comparator.of_score("SOFA", totals, given.labels))
    require_distinct_names([one.name for one in comparators] + [BASELINE] * analysis.baseline)
    method = None
    if analysis.baseline:
        trees, method = _baseline(model, dataset, labels, split)
        comparators.append(Comparator.of_model(BASELINE, trees, given.labels))

    is_continuous = any(first < last for first, last in hours.spans)
    silence = analysis.silence if is_continuous else None
    onsets = analysis.onsets(dataset, given.labels) if is_continuous and analysis.onsets else {}
    judge = _Judge(dataset, given, comparators, groups, analysis.thresholds, silence, onsets)
    tasks = {task.name: judge.task(task) for task in labels.targets}
    warnings += [*_too_few_outcomes(tasks), *_unsaved_definitions(model, labels)]
    warnings += [doubt] if doubt else []
    for warning in warnings:
        logger.warning(warning)
    not_tested = len(labels.stay_ids) - len(held_out.stay_ids)
    return Evaluation(
        model=model.name,
        version=model.version,
        source=dataset.manifest.source,
        synthetic=dataset.manifest.synthetic,
        hours=hours.single or str(hours),
        held_out=False if analysis.all_stays else None if doubt else True,
        stays=len(given.labels.stay_ids),
        silence=silence,
        baseline_method=method,
        findings=findings(tasks),
        warnings=[*warnings, *(f"From training: {warning}" for warning in model.warnings)],
        tasks=tasks,
        flow=labels.attrition | {"not held out for testing": not_tested} | refused,
        history=model.history,
        log=model.log,
        predictions=prediction_table(given.labels, given.risks, comparators),
    )


def shared_tasks(model: TrainedModel, labels: Labels) -> list[Target]:
    """List the labels' tasks that the model predicts."""
    learned = {task.name: task for task in model.targets}
    # A forecast that was asked for by name is refused, with the reason, if it cannot be made.
    forecasts = model.targets_for([one.name for one in labels.targets if Forecast.parse(one.name)])
    if tasks := [task for task in labels.targets if task in (*model.targets, *forecasts)]:
        if others := ", ".join(task.name for task in labels.targets if task not in tasks):
            logger.info(f"Not scored, since {model.name} does not predict them: {others}.")
        return tasks
    for task in (task for task in labels.targets if task.name in learned):
        raise InputError(
            f"{model.name} learned {task.name} as {_in_words(learned[task.name])}, but these "
            f"labels give it as {_in_words(task)}."
        )
    raise InputError(
        f"{model.name} does not predict {', '.join(task.name for task in labels.targets)}. "
        f"It predicts {', '.join(learned) or 'nothing'}; `finetune` can teach it other tasks."
    )


def _in_words(task: Target) -> str:
    if task.classes:
        return f"the classes {', '.join(task.classes)}"
    return "an amount" if task.kind == "regression" else "0 or 1"


def _held_out(
    model: TrainedModel,
    dataset: Dataset,
    labels: Labels,
    split: SplitDataset | None,
    all_stays: bool,
) -> tuple[Labels, str | None]:
    """Return the labels to test on, and why the model may have seen some of their stays."""
    tested = labels.of_stays(split.stay_ids("test")) if split else labels
    doubt: str | None = "Any stays that the model was trained on are scored too, and flatter it."
    if not all_stays:
        unseen = unseen_stays(model, dataset, split)
        tested, doubt = tested.of_stays(unseen.stay_ids), unseen.doubt
    if not tested:
        raise InputError(
            f"None of the cohort's {len(labels.stay_ids):,} stays is held out for testing. Name "
            "other test stays with --splits, or score them regardless with --all-stays."
        )
    return tested, doubt


def _given(
    model: TrainedModel, dataset: Dataset, labels: Labels
) -> tuple[_Given, dict[str, int], list[str]]:
    """Predict, count by reason the stays that get no risk at any hour, and warn of them."""
    names = [task.name for task in labels.targets]
    found = predict(model, dataset, labels.hours, labels.table["stay_id"], tasks=names)
    stay_rows = labels.stay_rows(dataset.stay_table)
    # A row for each hour of every stay would make the ids the largest thing in memory.
    stays = dataset.stay_table.drop_columns(["stay_id", "patient_id", "hospital_stay_id", "site"])
    reasons = eligibility.reasons(model, stays.take(stay_rows), labels.hours, found, names)
    why = "; ".join(reasons.drop_null().unique().to_pylist())
    if not reasons.null_count:
        when = labels.question.hours.phrase()
        raise InputError(f"{model.name} gives no risk for these stays at {when}: {why}.")
    has_risk = reasons.is_null().to_numpy(zero_copy_only=False)
    firsts = np.flatnonzero(changes(stay_rows))
    lost = firsts[~np.logical_or.reduceat(has_risk, firsts)]
    refused = Counter(f"given no risk: {reason}" for reason in reasons.take(lost).to_pylist())

    warnings = []
    if why:
        count = len(np.unique(stay_rows[~has_risk]))
        # Reports show no count under 10.
        some = f"{count:,}" if count >= MIN_OUTCOMES else "a few"
        left_out = "they" if labels.question.hours.single else "those hours"
        when = "" if labels.question.hours.single else " at some hours"
        warnings.append(
            f"The model gives no risk for {some} stays{when}, so {left_out} are not scored. "
            f"The reason: {why}."
        )
    if found.withheld:
        warnings.append(
            f"The model was not given {', '.join(found.withheld)}, whose values are on another "
            "scale here than in its training. Check their units with `inspect`."
        )
    given = _Given(labels.where(has_risk), found.risks.filter(has_risk), found.variables[has_risk])
    return given, dict(refused), warnings


def _baseline(
    model: TrainedModel, dataset: Dataset, labels: Labels, split: SplitDataset | None
) -> tuple[pa.Table, str]:
    """Fit the trees on a split's training part. With no split, folds give every stay a risk."""
    splits, method = [split], "on the split's training part"
    if split is None:
        folds = range(1, BASELINE_FOLDS + 1)
        rules = (SplitRule(test=1 / BASELINE_FOLDS, fold=fold) for fold in folds)
        splits = [SplitDataset.of(dataset, rule) for rule in rules]
        method = f"on this data, in {BASELINE_FOLDS} folds by patient"
    logger.info(f"Fitting the {BASELINE} baseline {method}.")
    parts = (one.parts for one in splits if one)
    draw_times = model.tokenizer.settings.draw_times
    return baseline_risks(dataset, labels, *parts, draw_times=draw_times), method


@dataclass(frozen=True)
class _Judge:
    """Works out one task's figures at a time."""

    dataset: Dataset
    given: _Given
    comparators: list[Comparator]
    groups: dict[str, Groups]
    thresholds: Sequence[float]
    silence: float | None
    onsets: Mapping[str, Array]

    def task(self, task: Target) -> TaskEvaluation:
        stay_table = self.dataset.stay_table
        scored, rows = _scored_rows(task, self.given.labels, self.given.risks, stay_table)
        scores = scored.measure()
        if not scores.is_judged:
            return TaskEvaluation(task, scores)
        compared = (one for one in self.comparators if task in one.values)
        by_hour = dict(Groups.by_hour(scored.hours).judged(scored))
        classes = {name: scored.column(number) for number, name in enumerate(task.classes)}
        is_binary, onsets = task.kind == "binary", self.onsets.get(task.name)
        points = operating_points(
            scored,
            self.thresholds if is_binary else (),
            self.silence,
            None if onsets is None else onsets[rows],
        )
        return TaskEvaluation(
            task,
            scores,
            curves=Curves.of(scored),
            comparisons={one.name: _comparison(scored, one, task, rows) for one in compared},
            subgroups={by: one.of(scored.stays).measure(scored) for by, one in self.groups.items()},
            classes={
                name: one.measure() for name, one in classes.items() if one.counts().is_judged
            },
            by_hour={name: one.measure() for name, one in by_hour.items()},
            median_hours={name: float(np.median(one.hours)) for name, one in by_hour.items()},
            thresholds=points,
            cohort=describe(scored, stay_table, self.given.variables[rows], by_outcome=is_binary),
        )


def _scored_rows(
    task: Target, labels: Labels, risks: pa.Table, stay_table: pa.Table
) -> tuple[Scored, Numbers]:
    """Return a task's labelled predictions, and their rows in `labels`."""
    patient_ids = pc.coalesce(stay_table["patient_id"], stay_table["stay_id"]).combine_chunks()
    patients = patient_ids.dictionary_encode().indices.to_numpy()
    stays = labels.stay_rows(stay_table)
    scored = Scored(
        task.indicators(labels.table),
        risk_matrix(task, risks),
        patients[stays],
        stays,
        labels.hours,
        "regression" if task.kind == "regression" else "risk",
    )
    rows = np.flatnonzero(~np.isnan(scored.truth[:, 0]))
    return scored[rows], rows


def _comparison(scored: Scored, comparator: Comparator, task: Target, rows: Numbers) -> Comparison:
    values = comparator.values[task][rows]
    shared = np.flatnonzero(np.isfinite(values).all(1))
    ours = scored[shared]
    theirs = replace(ours, risks=values[shared], kind=comparator.kind(task))
    return Comparison(*ours.compare(theirs), Curves.of(ours), Curves.of(theirs))


def _unsaved_definitions(model: TrainedModel, labels: Labels) -> list[str]:
    """Name the tasks that `--gap` or `--hospital-los` may have changed for an older model."""
    saved = model.question.tasks if model.question else {}
    heads = {task.name for task in model.targets}
    names = [
        name
        for name, definition in labels.question.tasks.items()
        if not saved
        and name in heads
        and definition
        and ("gap" in definition or definition["type"] == "long_stay")
    ]
    warning = (
        f"{model.name} was saved by a release that did not keep how {', '.join(names)} was "
        "defined. If it was trained with --gap or --hospital-los, pass such labels to --labels."
    )
    return [warning] if names else []


def _too_few_outcomes(results: dict[str, TaskEvaluation]) -> list[str]:
    few = [name for name, result in results.items() if not result.scores.is_judged]
    warning = (
        f"Too few outcomes to judge the model on {', '.join(few)}. That takes at least "
        f"{MIN_OUTCOMES} scored stays with the outcome, and {MIN_OUTCOMES} without."
    )
    return [warning] if few else []
