"""Fine-tuning on any set of tasks, ending in a calibrated model no worse than its start."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from pulse_interop.model.config import PulseConfig
from pulse_interop.model.inference import event_budget, predict, stay_rows
from pulse_interop.model.network import PulseModel
from pulse_interop.model.stays import EncodedStays, Floats
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target, targets
from pulse_interop.training.calibration import TaskScore, calibrate, score
from pulse_interop.training.chance import Chance
from pulse_interop.training.corpus import Corpus, Part, open_corpus
from pulse_interop.training.loop import Loop
from pulse_interop.training.metrics import MIN_OUTCOMES, count_outcomes
from pulse_interop.training.processes import Processes
from pulse_interop.training.settings import Settings
from pulse_interop.training.supervision import Supervision, Truth, related_outcomes

logger = logging.getLogger(__name__)


def finetune(
    part: Part,
    labels: pa.Table,
    hours: float,
    settings: Settings,
    start: TrainedModel | None = None,
    work: Path | None = None,
) -> TrainedModel:
    """Train for the `labels` at `hours`. With `work`, a killed run resumes from that folder."""
    processes, plan = Processes(settings.device), settings.finetune
    if plan.earliest_hour > hours:
        raise InputError(f"finetune.earliest_hour is after the labels' hour, {hours:g}.")
    span = (float(plan.earliest_hour or hours), float(hours))
    with open_corpus([part], hours, settings, start, processes, work, labels["stay_id"]) as corpus:
        corpus = _chosen_stays(corpus, hours, settings)
        labels = labels.take(stay_rows(labels, corpus.stay_table["stay_id"]))
        tasks, warnings = _trainable(labels, corpus.train)
        truth = np.hstack([task.indicators(labels) for task in tasks])
        objective = _objective(corpus, tasks, truth, span, settings, start)
        # Fresh weights all learn at the heads' rate.
        schedule = plan if start else replace(plan, learning_rate=plan.head_learning_rate)
        answers = objective.answers.tobytes()
        checkpoint = corpus.checkpoint(
            work, settings, start and start.version, span, tasks, answers
        )
        log = Loop(objective, corpus, schedule, settings, processes, checkpoint).run()

        tuned = TrainedModel(
            objective.network,
            corpus.tokenizer,
            settings.preset,
            [
                *(start.history if start else []),
                part.stage("finetune", len(corpus.train), settings),
            ],
            [*(start.log if start else []), *log],
            span,
            _ages(corpus.train.ages),
        )
        validation = corpus.validation
        scores = _calibrated(tuned, objective.logits(validation), truth[validation.rows])

    warnings += _too_few_outcomes(tasks, scores)
    if start and (shared := [task for task in scores if task in start.targets]):
        rival = _restricted(start, shared, corpus, processes.device)
        checked = labels.take(validation.rows)
        hours_checked = objective.validation_hours(validation)
        logits = predict(rival, part.dataset, hours_checked, checked["stay_id"], withheld=()).logits
        before = _calibrated(
            rival, logits, np.hstack([task.indicators(checked) for task in shared])
        )
        tuned, doubts = _no_worse(tuned, scores, rival, before)
        warnings += doubts
    for warning in warnings if processes.is_main else ():
        logger.warning(warning)
    return replace(tuned, warnings=warnings)


def _chosen_stays(corpus: Corpus, hours: float, settings: Settings) -> Corpus:
    """Keep the share of patients whose labels are used and, if asked, only the stays that fit."""
    tokenizer = corpus.tokenizer

    def fitting(stays: EncodedStays) -> EncodedStays:
        if settings.tokens.long_stays != "fit":
            return stays
        fits = np.zeros(len(stays), dtype=bool)
        for span in stays.batches(event_budget(tokenizer, torch.device("cpu"))):
            batch = stays[span]
            known = tokenizer.known(batch.gathered(), np.full(len(batch), hours))
            fits[span] = tokenizer.fits(known, len(batch))
        return stays[fits]

    train = fitting(corpus.train)
    patient_ids = corpus.stay_table["patient_id"].take(train.rows).combine_chunks()
    patient = patient_ids.dictionary_encode().indices.to_numpy()
    order = np.argsort(Chance(settings.seed).uniform("labelled", np.unique(patient)))
    labelled = order[: math.ceil(settings.finetune.label_fraction * len(order))]
    train = train[np.isin(patient, labelled)]
    return replace(corpus, train=train, validation=fitting(corpus.validation))


def _trainable(labels: pa.Table, train: EncodedStays) -> tuple[list[Target], list[str]]:
    taught = labels.take(train.rows)
    tasks = [task for task in targets(labels) if count_outcomes(task.indicators(taught))]
    left_out = ", ".join(task.name for task in targets(labels) if task not in tasks)
    reason = f"the {len(train):,} training stays hold only one class of {left_out}"
    if not tasks:
        raise InputError(f"There is nothing to learn: {reason}.")
    return tasks, [f"Not trained: {reason}."] if left_out else []


def _objective(
    corpus: Corpus,
    tasks: list[Target],
    truth: Truth,
    span: tuple[float, float],
    settings: Settings,
    start: TrainedModel | None,
) -> Supervision:
    rows = corpus.train.rows
    related = {
        name: held
        for name, held in related_outcomes(corpus.stay_table).items()
        if settings.finetune.auxiliary_weight and count_outcomes(held[rows, None])
    }
    network = corpus.network(settings, tasks, start)
    objective = Supervision(network, corpus.tokenizer, settings.finetune, span, truth, related)
    answers = torch.from_numpy(objective.answers[rows])
    network.heads.start_at_prevalence(answers[:, : truth.shape[1]])
    objective.related_heads.start_at_prevalence(answers[:, truth.shape[1] :])
    if start:
        network.heads.inherit(start.network.heads)
    return objective


def _ages(ages: Floats) -> tuple[float, float] | None:
    """The ages that training covers: a cohort of adults stands for 18 to 100."""
    known = ages[~np.isnan(ages)]
    if not len(known):
        return None
    youngest, oldest = math.floor(known.min()), math.ceil(known.max())
    return min(youngest, 18), max(oldest, 100) if oldest > 65 else oldest


def _calibrated(model: TrainedModel, logits: Floats, truth: Truth) -> dict[Target, TaskScore]:
    heads = model.network.heads
    return score(heads, calibrate(heads, logits, truth), truth)


def _too_few_outcomes(tasks: list[Target], scores: dict[Target, TaskScore]) -> list[str]:
    few = [task for task in tasks if task not in scores or scores[task].outcomes < MIN_OUTCOMES]
    warning = (
        "Too few outcomes on validation to judge the model or its calibration: fewer than "
        f"{MIN_OUTCOMES} for {', '.join(task.name for task in few)}."
    )
    return [warning] if few else []


def _restricted(
    start: TrainedModel, tasks: list[Target], corpus: Corpus, device: torch.device
) -> TrainedModel:
    """Copy `start` with only the heads of `tasks`, reading its input as this run does."""
    tokenizer = replace(start.tokenizer, settings=corpus.tokenizer.settings)
    network = PulseModel(PulseConfig.of(tokenizer, start.network.config.shape, tasks))
    network.inherit(start.network)
    torch.nn.Module.to(network, device)
    return replace(start, network=network, tokenizer=tokenizer.withholding(corpus.off_scale))


def _no_worse(
    tuned: TrainedModel,
    after: dict[Target, TaskScore],
    start: TrainedModel,
    before: dict[Target, TaskScore],
) -> tuple[TrainedModel, list[str]]:
    worse = [task for task in before if after[task].is_worse_than(before[task])]
    if not worse:
        return tuned, []
    figures = "; ".join(f"{task.name}: {after[task]} against {before[task]}" for task in worse)
    finding = f"On validation, fine-tuning did worse than {start.name} in loss or AUROC ({figures})"
    if worse != tuned.targets:
        return tuned, [f"{finding}. The fine-tuned weights are kept for the other tasks' sake."]
    kept = replace(tuned, network=start.network, tokenizer=start.tokenizer)
    return kept, [f"{finding}, so the model keeps {start.name}'s weights, calibrated to this data."]
