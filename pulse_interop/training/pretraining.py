"""Self-supervised pretraining on one or several datasets."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pulse_interop.model.trained import TrainedModel
from pulse_interop.training.corpus import Corpus, Part, open_corpus
from pulse_interop.training.forecasting import FORECAST_HOURS, Forecasting
from pulse_interop.training.loop import Loop
from pulse_interop.training.masked_events import MaskedEvents
from pulse_interop.training.processes import Processes
from pulse_interop.training.settings import Settings


def pretrain(
    parts: list[Part],
    settings: Settings,
    start: TrainedModel | None = None,
    work: Path | None = None,
) -> TrainedModel:
    """Return a model with no task heads. With `work`, a killed run resumes from that folder."""
    processes, plan = Processes(settings.device), settings.pretrain
    whole_stays = settings.tokens.form == "events"
    hours = np.inf if whole_stays else plan.latest_hour + FORECAST_HOURS
    with open_corpus(parts, hours, settings, start, processes, work) as corpus:
        network = corpus.network(settings, [], start)
        objective = (MaskedEvents if whole_stays else Forecasting)(network, corpus.tokenizer, plan)
        checkpoint = corpus.checkpoint(work, settings, start and start.version)
        examples = _segmented(corpus) if whole_stays else corpus
        log = Loop(objective, examples, plan, settings, processes, checkpoint).run()
    stages = [part.stage("pretrain", part.stays("train").num_rows, settings) for part in parts]
    return TrainedModel(
        network,
        corpus.tokenizer,
        settings.preset,
        history=[*(start.history if start else []), *stages],
        log=[*(start.log if start else []), *log],
    )


def _segmented(corpus: Corpus) -> Corpus:
    """Cut long stays into segments, and keep them all to training (section 4.5)."""
    limit, validation = corpus.tokenizer.settings.max_events, corpus.validation
    is_long = validation.lengths > limit
    train = corpus.train.joined(validation[is_long])
    return replace(corpus, train=train.segmented(limit), validation=validation[~is_long])
