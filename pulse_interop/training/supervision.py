"""Multi-task fine-tuning's objective (section 4.6), with related outcomes as extra heads."""

from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch
from torch import Tensor

from pulse_interop.model.heads import TaskHeads
from pulse_interop.model.inference import run
from pulse_interop.model.network import PulseModel
from pulse_interop.model.stays import EncodedStays, Floats
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import Tokens, tensors
from pulse_interop.schemas.labels import Target
from pulse_interop.training.calibration import TaskScore, score
from pulse_interop.training.chance import Chance
from pulse_interop.training.objective import Batch, Measures, Objective
from pulse_interop.training.processes import Processes
from pulse_interop.training.settings import FinetuneSettings

Truth = npt.NDArray[np.float32]

DEATH_DAYS: Final = (7, 30, 365)
HOSPITAL_DAYS: Final = (7, 14)
# Only a series with more hourly readings than this loses some at random.
FREQUENT: Final = 6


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
        hours: tuple[float, float],
        truth: Truth,
        related: dict[str, Truth],
    ) -> None:
        """`truth` and `related` have a row for each row of the stay table that was encoded."""
        super().__init__(network, tokenizer)
        self.plan, self.hours = plan, hours
        shape = network.config.shape
        self.related_heads = TaskHeads(list(map(Target, related)), shape.width, shape.dropout)
        self.answers = np.column_stack([truth, *related.values()])
        self.task_columns = truth.shape[1]
        self.weights = {target.name: 1.0 for target in network.heads.columns}
        self.weights |= dict.fromkeys(related, plan.auxiliary_weight)

    def prepare(self, stays: EncodedStays, chance: Chance, device: torch.device) -> Batch:
        hours = chance.hours(stays.rows, *self.hours)
        known = self.tokenizer.known(stays.gathered(), hours)
        tokens = self._tokens(known, stays, hours, chance)
        answers = self.answers[stays.rows]
        labelled = (~np.isnan(answers)).sum(0)
        firsts = [columns.start for columns in self.network.heads.columns.values()]
        counts = [*labelled[firsts], *labelled[self.task_columns :]]
        return Batch(
            tokens.lengths,
            tensors(tokens.arrays | {"answers": answers}, device),
            dict(zip(self.weights, map(float, counts), strict=True)),
            known.num_rows,
        )

    def _tokens(
        self, known: pa.Table, stays: EncodedStays, hours: Floats, chance: Chance
    ) -> Tokens:
        tokenizer = self.tokenizer
        if tokenizer.settings.form == "events":
            return tokenizer.event_tokens(known, stays)
        scores = tokenizer.readings(known).scored(tokenizer.vocabulary)
        _, lengths = scores.runs()
        series = stays.rows[scores.stay], scores.variable
        dropped = chance.uniform("reading", *series, scores.hour) < self.plan.reading_dropout
        dropped &= np.repeat(lengths > FREQUENT, lengths)
        dropped |= chance.uniform("variable", *series) < self.plan.variable_dropout
        tokens = tokenizer.block_tokens(scores[~dropped], stays, hours)
        summaries = tokens.arrays["summaries"]
        summaries += self.plan.noise * chance.normal("noise", summaries.shape[1:], stays.rows)
        return tokens

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits_BC, stay_BD = self.network(batch.tensors, batch.lengths)
        answers, split = batch.tensors["answers"], self.task_columns
        related = self.related_heads.losses(self.related_heads(stay_BD), answers[:, split:])
        return self.network.heads.losses(logits_BC, answers[:, :split]) | related

    def validation_hours(self, stays: EncodedStays) -> Floats:
        return Chance(0).hours(stays.rows, *self.hours)

    def logits(self, stays: EncodedStays) -> Floats:
        return run(self.network, self.tokenizer, stays, self.validation_hours(stays)).logits

    def scores(self, stays: EncodedStays) -> dict[Target, TaskScore]:
        truth = self.answers[stays.rows, : self.task_columns]
        return score(self.network.heads, self.logits(stays), truth)

    def validate(self, stays: EncodedStays, seed: int, processes: Processes) -> Measures:
        scores = self.scores(stays).values()
        aurocs = [task.auroc for task in scores if task.auroc is not None]
        return {
            "validation_loss": sum(task.loss for task in scores) if scores else None,
            "validation_auroc": sum(aurocs) / len(aurocs) if aurocs else None,
        }
