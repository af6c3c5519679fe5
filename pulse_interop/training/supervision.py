"""Multi-task fine-tuning's objective (section 4.6), with related outcomes as extra heads."""

from collections.abc import Iterator
from typing import Final

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pulse_interop.model.heads import TaskHeads, places_of
from pulse_interop.model.hourly.derangements import imagined
from pulse_interop.model.inference import run
from pulse_interop.model.network import PulseModel
from pulse_interop.model.objective import Batch, Measures, Objective
from pulse_interop.model.processes import Processes
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import tensors
from pulse_interop.schemas.labels import Target
from pulse_interop.training.calibration import Logits, TaskScore, score
from pulse_interop.training.examples import Examples, Truth
from pulse_interop.training.settings import FinetuneSettings

DEATH_DAYS: Final = (7, 30, 365)
HOSPITAL_DAYS: Final = (7, 14)
# Validation draws so many times more hours of a stay than an epoch of training does.
VALIDATION_FACTOR: Final = 2
SAMPLED_STAYS: Final = 400
DERANGEMENT: Final = "derangement rule"


def related_outcomes(stay_table: pa.Table) -> dict[str, Truth]:
    """Return outcomes that teach the encoder about severity. They never yield a risk."""
    death = stay_table["death_offset"].to_numpy()
    discharge = stay_table["hospital_discharge_offset"].to_numpy()
    is_unknown = stay_table["died_in_hospital"].is_null().to_numpy() & np.isnan(death)
    outcomes = {
        f"death recorded in {days} days": np.where(is_unknown, np.nan, death <= days)
        for days in DEATH_DAYS
    }
    for days in HOSPITAL_DAYS:
        outcomes[f"over {days} days"] = np.where(np.isnan(discharge), np.nan, discharge > days)
    return {name: np.asarray(held, dtype=np.float32) for name, held in outcomes.items()}


class Supervision(Objective):
    stage = "finetune"

    def __init__(
        self,
        network: PulseModel,
        tokenizer: Tokenizer,
        plan: FinetuneSettings,
        examples: Examples,
        related: dict[str, Truth],
    ) -> None:
        """`related` has a row for each row of the stay table that was encoded."""
        super().__init__(network, tokenizer)
        self.plan, self.examples, self.related = plan, examples, related
        self.tasks, shape = list(network.heads.columns), network.config.shape
        self.related_heads = TaskHeads(list(map(Target, related)), shape.width, shape.dropout)
        self.task_columns = len(network.heads.bias)
        self.weights = {target.name: 1.0 for target in self.tasks}
        self.weights |= dict.fromkeys(related, plan.auxiliary_weight)
        self.deaths = [task for task in self.tasks if _is_death(task)]
        if self.deaths and plan.derangement_weight and tokenizer.is_dense:
            self.weights[DERANGEMENT] = plan.derangement_weight
        self.auxiliary = frozenset([*related, DERANGEMENT])

    def answers(self, examples: Integers) -> Truth:
        """Return the tasks' answers, and then the related outcomes."""
        related = (held[self.examples.stay[examples]] for held in self.related.values())
        return np.column_stack([self.examples.answers(self.tasks, examples), *related])

    def prepare_network(self, stays: EncodedStays) -> None:
        """Show the network a sample of its training inputs."""
        sample = stays[:: -(-len(stays) // SAMPLED_STAYS)]

        def inputs() -> Iterator[dict[str, Tensor]]:
            for batch in self.batches(sample, KeyedRandom(0), self.network.device):
                yield batch.tensors

        self.network.prepare(inputs())

    def batches(
        self, stays: EncodedStays, random: KeyedRandom, device: torch.device
    ) -> list[Batch]:
        drawn = self.examples.drawn(stays.rows, self.plan.hours_per_stay, random)
        stays, hours = self._predictions(stays, drawn)
        return [
            self._batch(stays[rows], drawn[rows], random, device)
            for rows in self.tokenizer.batches(stays, hours, device)
        ]

    def _batch(
        self, stays: EncodedStays, drawn: Integers, random: KeyedRandom, device: torch.device
    ) -> Batch:
        hours, answers = self.examples.hours[drawn], self.answers(drawn)
        tokens, events = self.tokenizer.training_inputs(stays, hours, self.plan, random)
        arrays = tokens.arrays | {"answers": answers}
        labelled = (~np.isnan(answers)).sum(0)
        firsts = [columns.start for columns in self.network.heads.columns.values()]
        counts = [*labelled[firsts], *labelled[self.task_columns :]]
        if DERANGEMENT in self.weights:
            arrays |= imagined(self.tokenizer, arrays, stays.ages, random, int(drawn[0]))
            counts.append(len(arrays["margins"]))
        totals = dict(zip(self.weights, map(float, counts), strict=True))
        return Batch(tokens.lengths, tensors(arrays, device), totals, events)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        estimates, stay_BD = self.network.estimates(batch.tensors, batch.lengths)
        answers, split = batch.tensors["answers"], self.task_columns
        truth_BC = answers[:, :split].repeat(len(estimates), 1)
        losses = self.network.heads.losses(torch.cat(estimates), truth_BC)
        terms = {name: loss / len(estimates) for name, loss in losses.items()}
        terms |= self.related_heads.losses(self.related_heads(stay_BD), answers[:, split:])
        if DERANGEMENT in self.weights:
            terms[DERANGEMENT] = self._derangement_loss(batch.tensors)
        return terms

    def _derangement_loss(self, given: dict[str, Tensor]) -> Tensor:
        """Sum how far each worse course's log odds of death fall short of their margin."""
        courses = {name: given[f"imagined_{name}"] for name in ("features", "patient", "times")}
        # Dropout would drown the small difference within a pair.
        self.network.heads.dropout.eval()
        logits_BC, _ = self.network(courses, [])
        self.network.heads.dropout.train(self.training)
        deaths_BC = logits_BC[:, places_of(self.network.heads.columns, self.deaths)]
        milder_BC, worse_BC = deaths_BC.tensor_split(2)
        shortfall: Tensor = (given["margins"][:, None] - (worse_BC - milder_BC)).relu().sum()
        return shortfall

    def validation_examples(self, stays: EncodedStays) -> Integers:
        per_stay = VALIDATION_FACTOR * self.plan.hours_per_stay
        return self.examples.drawn(stays.rows, per_stay, KeyedRandom(0))

    def logits(self, stays: EncodedStays) -> Logits:
        """Predict the validation examples of these stays."""
        stays, hours = self._predictions(stays, self.validation_examples(stays))
        return run(self.network, self.tokenizer, stays, hours, self.tasks).logits

    def scores(self, stays: EncodedStays) -> dict[Target, TaskScore]:
        checked = self.validation_examples(stays)
        truth, stay = self.examples.answers(self.tasks, checked), self.examples.stay[checked]
        return score(self.network.heads, self.logits(stays), truth, stay)

    def _predictions(self, stays: EncodedStays, drawn: Integers) -> tuple[EncodedStays, Floats]:
        """Return the stay and the hour of each example that was drawn from `stays`."""
        order = np.argsort(stays.rows)
        own = order[np.searchsorted(stays.rows, self.examples.stay[drawn], sorter=order)]
        return stays[own], self.examples.hours[drawn]

    def validate(self, stays: EncodedStays, seed: int, processes: Processes) -> Measures:
        scores = self.scores(stays).values()
        aurocs = [task.auroc for task in scores if task.auroc is not None]
        return {
            "validation_loss": sum(task.loss for task in scores) if scores else None,
            "validation_auroc": sum(aurocs) / len(aurocs) if aurocs else None,
        }


def _is_death(task: Target) -> bool:
    return task.kind == "binary" and task.name.startswith("mortality")
