"""Fine-tuning on any set of tasks, ending in a calibrated model no worse than its start."""

import hashlib
import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.config import PulseConfig
from pulse_interop.model.inference import predict
from pulse_interop.model.network import PulseModel
from pulse_interop.model.processes import Processes
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.splits import SplitDataset
from pulse_interop.training.calibration import TaskScore, calibrate, score
from pulse_interop.training.corpus import Corpus, open_corpus, stage_of
from pulse_interop.training.examples import Examples, Truth
from pulse_interop.training.loop import Loop
from pulse_interop.training.metrics import MIN_OUTCOMES, count_outcomes
from pulse_interop.training.settings import Settings
from pulse_interop.training.supervision import Supervision, related_outcomes

logger = logging.getLogger(__name__)


def finetune(
    labelled: list[tuple[SplitDataset, Labels]],
    settings: Settings,
    start: TrainedModel | None = None,
    work: Path | None = None,
) -> TrainedModel:
    """Train on each dataset's labels. With `work`, a killed run resumes from that folder."""
    processes, plan = Processes(settings.device), settings.finetune
    datasets, labels = [data for data, _ in labelled], [table for _, table in labelled]
    latest = max(table.hours.max() for table in labels)
    among = [table.stay_ids for table in labels]
    with open_corpus(datasets, latest, settings, start, processes, work, among) as corpus:
        corpus = _chosen_stays(corpus, latest, settings)
        examples = Examples.of(corpus, labels)
        tasks, warnings = _trainable(examples, corpus.train)
        objective = _objective(corpus, tasks, examples, settings, start)
        # Fresh weights all learn at the heads' rate.
        schedule = plan if start else replace(plan, learning_rate=plan.head_learning_rate)
        answers = objective.answers(np.arange(len(examples.hours)))
        digest = hashlib.sha256(answers.tobytes() + examples.hours.tobytes()).hexdigest()
        checkpoint = corpus.checkpoint(work, settings, start and start.version, tasks, digest)
        log = Loop(objective, corpus, schedule, settings, processes, checkpoint).run()

        trained_on = np.bincount(corpus.train.rows, minlength=len(corpus.stay_table))
        stages = [
            stage_of(data, "finetune", int(trained_on[span].sum()), settings)
            for data, span in zip(datasets, corpus.spans, strict=True)
        ]
        tuned = TrainedModel(
            objective.network,
            corpus.tokenizer,
            settings.preset,
            [*(start.history if start else []), *stages],
            [*(start.log if start else []), *log],
            _question(labels, tasks, latest, settings),
            _ages(corpus.train.ages),
        )
        checked = objective.validation_examples(corpus.validation)
        logits = objective.logits(corpus.validation)
        scores = _calibrated(tuned, logits, examples.answers(tasks, checked))

    warnings += _too_few_outcomes(tasks, scores)
    if start and (shared := [task for task in scores if task in start.targets]):
        unchanged = _restricted(start, shared, corpus, processes.device)
        logits = _logits(unchanged, datasets, corpus, examples, checked)
        before = _calibrated(unchanged, logits, examples.answers(shared, checked))
        tuned, doubts = _no_worse(tuned, scores, unchanged, before)
        warnings += doubts
    for warning in warnings if processes.is_main else ():
        logger.warning(warning)
    return replace(tuned, warnings=warnings)


def _question(
    labels: list[Labels], tasks: list[Target], latest: float, settings: Settings
) -> Question:
    """Return what the model can answer: the tasks that it learned, at the hours that it saw."""
    question = labels[0].question
    definitions = {name: one for table in labels for name, one in table.question.tasks.items()}
    hours = question.hours
    if not ARCHITECTURES[settings.tokens.form].trailing:
        hours = hours.until(latest)
    return replace(
        question, tasks={task.name: definitions[task.name] for task in tasks}, hours=hours
    )


def _logits(
    model: TrainedModel,
    datasets: list[SplitDataset],
    corpus: Corpus,
    examples: Examples,
    chosen: Integers,
) -> Floats:
    """Predict the `chosen` examples with a model that has another vocabulary than the corpus."""
    rows, hours = examples.stay[chosen], examples.hours[chosen]
    logits = []
    for data, span in zip(datasets, corpus.spans, strict=True):
        own = (span.start <= rows) & (rows < span.stop)
        stay_ids = corpus.stay_table["stay_id"].take(rows[own])
        logits.append(predict(model, data.dataset, hours[own], stay_ids, withheld=()).logits)
    return np.concatenate(logits)


def _chosen_stays(corpus: Corpus, hours: float, settings: Settings) -> Corpus:
    """Keep the share of patients whose labels are used and, if asked, only the stays that fit."""
    tokenizer = corpus.tokenizer

    def fitting(stays: EncodedStays) -> EncodedStays:
        if settings.tokens.long_stays != "fit":
            return stays
        fits = np.zeros(len(stays), dtype=bool)
        for span in stays.batches(tokenizer.event_budget(torch.device("cpu"))):
            batch = stays[span]
            known = tokenizer.known(batch.gathered(), np.full(len(batch), hours))
            fits[span] = tokenizer.fits(known, len(batch))
        return stays[fits]

    train = fitting(corpus.train)
    patient_ids = corpus.stay_table["patient_id"].take(train.rows).combine_chunks()
    patient = patient_ids.dictionary_encode().indices.to_numpy()
    order = np.argsort(KeyedRandom(settings.seed).uniform("labelled", np.unique(patient)))
    labelled = order[: math.ceil(settings.finetune.label_fraction * len(order))]
    train = train[np.isin(patient, labelled)]
    return replace(corpus, train=train, validation=fitting(corpus.validation))


def _trainable(examples: Examples, train: EncodedStays) -> tuple[list[Target], list[str]]:
    rows = examples.of_stays(train.rows)
    tasks = [task for task, truth in examples.truth.items() if count_outcomes(truth[rows])]
    left_out = ", ".join(task.name for task in examples.truth if task not in tasks)
    reason = f"the {len(train):,} training stays hold only one class of {left_out}"
    if not tasks:
        raise InputError(f"There is nothing to learn: {reason}.")
    return tasks, [f"Not trained: {reason}."] if left_out else []


def _objective(
    corpus: Corpus,
    tasks: list[Target],
    examples: Examples,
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
    objective = Supervision(network, corpus.tokenizer, settings.finetune, examples, related)
    answers = torch.from_numpy(objective.answers(examples.of_stays(rows)))
    network.heads.start_at_prevalence(answers[:, : objective.task_columns])
    objective.related_heads.start_at_prevalence(answers[:, objective.task_columns :])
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
