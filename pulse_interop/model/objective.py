"""What the training loop asks of a way of training."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pulse_interop.model.encoder import mixed_precision
from pulse_interop.model.network import PulseModel
from pulse_interop.model.processes import Processes
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.settings import SelfSupervision
from pulse_interop.model.stays import EncodedStays
from pulse_interop.model.tokenizer import Tokenizer

Measures = dict[str, float | None]


@dataclass(frozen=True)
class Batch:
    lengths: list[int]
    # The network's input, and beside it the objective's answers.
    tensors: dict[str, Tensor]
    # What each term is a sum over, to be divided by once the whole step's count is known.
    counts: dict[str, float]
    events: int


class Objective(nn.Module):
    """The network, with any heads that only training needs."""

    stage: str
    # The weight of each term in the loss. A term of weight 0 is only reported.
    weights: dict[str, float]
    # Terms that only help training along, and are left out of the loss that is shown.
    auxiliary: frozenset[str] = frozenset()

    def __init__(self, network: PulseModel, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.network, self.tokenizer = network, tokenizer

    def prepare(self, stays: EncodedStays, random: KeyedRandom, device: torch.device) -> Batch:
        """Make a batch, which `forward` turns into the sum of each term."""
        raise NotImplementedError

    def batches(
        self, stays: EncodedStays, random: KeyedRandom, device: torch.device
    ) -> list[Batch]:
        spans = stays.batches(self.tokenizer.event_budget(device))
        return [self.prepare(stays[span], random, device) for span in spans]

    @torch.no_grad()
    def validate(self, stays: EncodedStays, seed: int, processes: Processes) -> Measures:
        device, share = processes.device, stays[processes.share()]
        sums, counts = dict.fromkeys(self.weights, 0.0), dict.fromkeys(self.weights, 0.0)
        for span in share.batches(self.tokenizer.event_budget(device)):
            batch = self.prepare(share[span], KeyedRandom(seed), device)
            with mixed_precision(device):
                terms = self(batch)
            for name in self.weights:
                sums[name] += terms[name].item()
                counts[name] += batch.counts[name]
        totals = processes.totals([*sums.values()]), processes.totals([*counts.values()])
        means = {
            name: total / count if count else None
            for name, total, count in zip(self.weights, *totals, strict=True)
        }
        terms_found = [
            self.weights[name] * mean for name, mean in means.items() if mean is not None
        ]
        return {"validation_loss": sum(terms_found) if terms_found else None, **means}


class Pretraining(Objective):
    """A network's own way of learning from stays with no labels."""

    stage = "pretrain"

    def __init__(self, network: PulseModel, tokenizer: Tokenizer, plan: SelfSupervision) -> None:
        super().__init__(network, tokenizer)
        self.plan = plan

    @staticmethod
    def hours_read(plan: SelfSupervision) -> float:
        """How much of each stay is needed."""
        return math.inf

    def examples(
        self, train: EncodedStays, validation: EncodedStays
    ) -> tuple[EncodedStays, EncodedStays]:
        """Return the spans of events to train and to validate on."""
        return train, validation
