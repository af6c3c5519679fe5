"""Fine-tuning on any set of tasks, ending in a calibrated model no worse than its start."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.processes import Processes
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.stays import EncodedStays, Floats
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.splits import SplitDataset
from pulse_interop.training.calibration import TaskScore
from pulse_interop.training.corpus import Corpus, open_corpus, stage_of
from pulse_interop.training.examples import Examples, Truth
from pulse_interop.training.inheritance import Validation, with_the_best_of
from pulse_interop.training.loop import Loop
from pulse_interop.training.metrics import MIN_OUTCOMES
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
        digest = examples.digest()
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
        validation = Validation(datasets, corpus, examples, checked)
        scores = validation.calibrated(tuned, objective.logits(corpus.validation))

    warnings += _too_few_outcomes(tasks, scores)
    if start:
        tuned, doubts = with_the_best_of(tuned, scores, start, validation)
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
    tasks = [task for task, truth in examples.truth.items() if _varies(truth[rows])]
    left_out = ", ".join(task.name for task in examples.truth if task not in tasks)
    reason = f"the {len(train):,} training stays hold only one class of {left_out}"
    if not tasks:
        raise InputError(f"There is nothing to learn: {reason}.")
    return tasks, [f"Not trained: {reason}."] if left_out else []


def _varies(truth: Truth) -> bool:
    known = truth[~np.isnan(truth[:, 0])]
    return bool((known != known[:1]).any())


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
        if settings.finetune.auxiliary_weight and _varies(held[rows, None])
    }
    network = corpus.network(settings, tasks, start)
    objective = Supervision(network, corpus.tokenizer, settings.finetune, examples, related)
    trained = examples.of_stays(rows)
    for task in tasks:
        truth = torch.from_numpy(examples.truth[task][trained])
        network.heads.prepare(task, truth, is_new=not (start and task in start.targets))
    for name, held in related.items():
        objective.related_heads.prepare(Target(name), torch.from_numpy(held[rows, None]))
    objective.prepare_network(corpus.train)
    return objective


def _ages(ages: Floats) -> tuple[float, float] | None:
    """The ages that training covers: a cohort of adults stands for 18 to 100."""
    known = ages[~np.isnan(ages)]
    if not len(known):
        return None
    youngest, oldest = math.floor(known.min()), math.ceil(known.max())
    return min(youngest, 18), max(oldest, 100) if oldest > 65 else oldest


def _too_few_outcomes(tasks: list[Target], scores: dict[Target, TaskScore]) -> list[str]:
    few = [task for task in tasks if task not in scores or scores[task].outcomes < MIN_OUTCOMES]
    warning = (
        "Too few outcomes on validation to judge the model or its calibration: fewer than "
        f"{MIN_OUTCOMES} for {', '.join(task.name for task in few)}."
    )
    return [warning] if few else []
