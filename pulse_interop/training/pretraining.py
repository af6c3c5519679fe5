"""Self-supervised pretraining on one or several datasets."""

from dataclasses import replace
from pathlib import Path

from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.processes import Processes
from pulse_interop.model.trained import TrainedModel
from pulse_interop.tasks.splits import SplitDataset
from pulse_interop.training.corpus import open_corpus, stage_of
from pulse_interop.training.loop import Loop
from pulse_interop.training.settings import Settings


def pretrain(
    datasets: list[SplitDataset],
    settings: Settings,
    start: TrainedModel | None = None,
    work: Path | None = None,
) -> TrainedModel:
    """Return a model with no task heads. With `work`, a killed run resumes from that folder."""
    processes, plan = Processes(settings.device), settings.pretrain
    kind = ARCHITECTURES[settings.tokens.form].pretraining
    with open_corpus(datasets, kind.hours_read(plan), settings, start, processes, work) as corpus:
        network = corpus.network(settings, [], start)
        objective = kind(network, corpus.tokenizer, plan)
        checkpoint = corpus.checkpoint(work, settings, start and start.version)
        train, validation = objective.examples(corpus.train, corpus.validation)
        examples = replace(corpus, train=train, validation=validation)
        log = Loop(objective, examples, plan, settings, processes, checkpoint).run()
    stages = [stage_of(one, "pretrain", len(one.stay_ids("train")), settings) for one in datasets]
    return TrainedModel(
        network,
        corpus.tokenizer,
        settings.preset,
        history=[*(start.history if start else []), *stages],
        log=[*(start.log if start else []), *log],
    )
