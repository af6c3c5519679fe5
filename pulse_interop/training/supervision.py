"""Multi-task fine-tuning's objective (section 4.6), with related outcomes as extra heads."""

from typing import Final

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pulse_interop.model.heads import TaskHeads
from pulse_interop.model.inference import run
from pulse_interop.model.network import PulseModel
from pulse_interop.model.objective import Batch, Measures, Objective
from pulse_interop.model.processes import Processes
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import tensors
from pulse_interop.schemas.labels import Target
from pulse_interop.training.calibration import TaskScore, score
from pulse_interop.training.examples import Examples, Truth
from pulse_interop.training.settings import FinetuneSettings

DEATH_DAYS: Final = (7, 30, 365)
HOSPITAL_DAYS: Final = (7, 14)


def related_outcomes(stay_table: pa.Table) -> dict[str, Truth]:
    """Return outcomes that teach the encoder about severity. They never yield a risk."""
    death = stay_table["death_offset"].to_numpy()
    discharge = stay_table["hospital_discharge_offset"].to_numpy()
    outcomes = {f"death recorded in {days} days": death <= days for days in DEATH_DAYS}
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

    def answers(self, examples: Integers) -> Truth:
        """Return the tasks' answers, and then the related outcomes."""
        related = (held[self.examples.stay[examples]] for held in self.related.values())
        return np.column_stack([self.examples.answers(self.tasks, examples), *related])

    def prepare(self, stays: EncodedStays, random: KeyedRandom, device: torch.device) -> Batch:
        drawn = self.examples.drawn(stays.rows, random)
        hours, answers = self.examples.hours[drawn], self.answers(drawn)
        known = self.tokenizer.known(stays.gathered(), hours)
        tokens = self.tokenizer.augmented_tokens(known, stays, hours, self.plan, random)
        labelled = (~np.isnan(answers)).sum(0)
        firsts = [columns.start for columns in self.network.heads.columns.values()]
        counts = [*labelled[firsts], *labelled[self.task_columns :]]
        return Batch(
            tokens.lengths,
            tensors(tokens.arrays | {"answers": answers}, device),
            dict(zip(self.weights, map(float, counts), strict=True)),
            known.num_rows,
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits_BC, stay_BD = self.network(batch.tensors, batch.lengths)
        answers, split = batch.tensors["answers"], self.task_columns
        related = self.related_heads.losses(self.related_heads(stay_BD), answers[:, split:])
        return self.network.heads.losses(logits_BC, answers[:, :split]) | related

    def validation_examples(self, stays: EncodedStays) -> Integers:
        return self.examples.drawn(stays.rows, KeyedRandom(0))

    def logits(self, stays: EncodedStays) -> Floats:
        hours = self.examples.hours[self.validation_examples(stays)]
        return run(self.network, self.tokenizer, stays, hours).logits

    def scores(self, stays: EncodedStays) -> dict[Target, TaskScore]:
        truth = self.examples.answers(self.tasks, self.validation_examples(stays))
        return score(self.network.heads, self.logits(stays), truth)

    def validate(self, stays: EncodedStays, seed: int, processes: Processes) -> Measures:
        scores = self.scores(stays).values()
        aurocs = [task.auroc for task in scores if task.auroc is not None]
        return {
            "validation_loss": sum(task.loss for task in scores) if scores else None,
            "validation_auroc": sum(aurocs) / len(aurocs) if aurocs else None,
        }
