"""What a fine-tuned model keeps of its start: forecasts, other tasks, and whatever was better."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch

from pulse_interop.model.config import PulseConfig
from pulse_interop.model.hourly.network import HourlyModel
from pulse_interop.model.inference import predict
from pulse_interop.model.network import PulseModel
from pulse_interop.model.stays import Integers
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.splits import SplitDataset
from pulse_interop.training.calibration import Logits, TaskScore, calibrate, score
from pulse_interop.training.corpus import Corpus
from pulse_interop.training.examples import Examples


@dataclass(frozen=True)
class Validation:
    """The examples that a run is calibrated and judged on."""

    datasets: list[SplitDataset]
    corpus: Corpus
    examples: Examples
    chosen: Integers

    def calibrated(self, model: TrainedModel, logits: Logits) -> dict[Target, TaskScore]:
        """Calibrate the model's heads, and score them."""
        heads, stay = model.network.heads, self.examples.stay[self.chosen]
        truth = self.examples.answers(model.targets, self.chosen)
        return score(heads, calibrate(heads, logits, truth, stay), truth, stay)

    def logits(self, model: TrainedModel) -> Logits:
        """Predict with a model that has another vocabulary than the corpus."""
        rows, hours = self.examples.stay[self.chosen], self.examples.hours[self.chosen]
        logits = []
        for data, span in zip(self.datasets, self.corpus.spans, strict=True):
            own = (span.start <= rows) & (rows < span.stop)
            stay_ids = self.corpus.stay_table["stay_id"].take(rows[own])
            logits.append(predict(model, data.dataset, hours[own], stay_ids, withheld=()).logits)
        return np.concatenate(logits)


def with_the_best_of(
    tuned: TrainedModel,
    scores: dict[Target, TaskScore],
    start: TrainedModel,
    validation: Validation,
) -> tuple[TrainedModel, list[str]]:
    """Return the model to save, and what its user should know of how it was put together."""
    unchanged, shortfalls = start, {}
    if shared := [task for task in scores if task in start.targets]:
        unchanged = _restricted(start, shared, validation.corpus, tuned.network.device)
        before = validation.calibrated(unchanged, validation.logits(unchanged))
        shortfalls = {task: scores[task].shortfalls(before[task]) for task in shared}
    worse = [task for task, found in shortfalls.items() if found]
    figures = "; ".join(f"{task.name}: {', '.join(shortfalls[task])}" for task in worse)
    finding = f"On validation, fine-tuning did worse than {start.name} ({figures})"
    restored = f"{finding}, so the model keeps {start.name}'s weights, calibrated to this data."

    if isinstance(tuned.network, HourlyModel):
        model, warnings = _joined(tuned, start, dict.fromkeys(worse, unchanged))
        return model, [restored] * bool(worse) + warnings
    if not worse:
        return tuned, []
    if worse != tuned.targets:
        return tuned, [f"{finding}. The fine-tuned weights are kept for the other tasks' sake."]
    return replace(tuned, network=unchanged.network, tokenizer=unchanged.tokenizer), [restored]


def _restricted(
    start: TrainedModel, tasks: list[Target], corpus: Corpus, device: torch.device
) -> TrainedModel:
    """Copy `start` with only the heads of `tasks`, reading its input as this run does."""
    tokenizer = replace(start.tokenizer, settings=corpus.tokenizer.settings)
    config = PulseConfig.of(tokenizer, start.network.config.shape, tasks)
    network: PulseModel
    if isinstance(old := start.network, HourlyModel):
        network = old.joined(config, dict.fromkeys(tasks, old), None)
    else:
        network = old.starting(config, old, corpus.recorded)
    network.to(device)
    return replace(start, network=network, tokenizer=tokenizer.withholding(corpus.off_scale))


def _joined(
    tuned: TrainedModel, start: TrainedModel, better: dict[Target, TrainedModel]
) -> tuple[TrainedModel, list[str]]:
    """Add the start's forecasts and other tasks, where they hold for the new ages and hours."""
    assert tuned.question
    assert isinstance(start.network, HourlyModel)
    others = [task for task in start.targets if task.name not in tuned.question.tasks]
    forecaster, warnings = start.network.forecaster, []
    if not _covers([start.ages] if start.ages else [], [tuned.ages] if tuned.ages else []):
        warnings.append(
            f"The model has none of {start.name}'s forecasts or other tasks, which were learned "
            "from patients of other ages."
        )
        others, forecaster = [], None
    elif others and not _covers(start.hours.spans, tuned.hours.spans):
        warnings.append(
            f"The model lacks {start.name}'s {', '.join(task.name for task in others)}, which "
            f"holds only at {start.hours.phrase()}."
        )
        others = []

    models = dict.fromkeys(tuned.targets, tuned) | better | dict.fromkeys(others, start)
    config = PulseConfig.of(tuned.tokenizer, tuned.network.config.shape, list(models))
    sources = {task: cast(HourlyModel, model.network) for task, model in models.items()}
    network = HourlyModel.joined(config, sources, forecaster)
    network.to(tuned.network.device)
    defined = start.question.tasks if start.question else {}
    tasks = {**tuned.question.tasks, **{task.name: defined.get(task.name) for task in others}}
    return replace(tuned, network=network, question=replace(tuned.question, tasks=tasks)), warnings


def _covers(known: Sequence[tuple[float, float]], wanted: Sequence[tuple[float, float]]) -> bool:
    """Whether each wanted span lies within a known one. No known span stands for no limit."""
    return not known or all(
        any(low <= first and last <= high for low, high in known) for first, last in wanted
    )
