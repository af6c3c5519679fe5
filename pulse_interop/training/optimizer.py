"""One step of learning: gradients over all processes, AdamW, and the average of the weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

import torch
from torch import Tensor

from pulse_interop.model.encoder import mixed_precision
from pulse_interop.training.objective import Batch, Objective
from pulse_interop.training.processes import Processes
from pulse_interop.training.settings import Schedule

MAX_GRADIENT_NORM: Final = 1.0


class Optimizer:
    def __init__(
        self, objective: Objective, schedule: Schedule, steps: int, processes: Processes
    ) -> None:
        self.objective, self.schedule, self.processes = objective, schedule, processes
        self.steps = steps
        named = [(name, weight) for name, weight in objective.named_parameters() if weight.numel()]
        self.weights: list[Tensor] = [weight for _, weight in named]
        self.average = [weight.detach().clone() for weight in self.weights]

        # All gradients lie in one tensor: it is cleared, summed over processes and clipped at once.
        sizes = [weight.numel() for weight in self.weights]
        self.gradient = torch.zeros(sum(sizes), device=processes.device)
        for weight, part in zip(self.weights, torch.split(self.gradient, sizes), strict=True):
            weight.grad = part.view_as(weight)

        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, weight in named:
            is_body = name.startswith(("network.embedding.", "network.encoder."))
            rate = schedule.learning_rate if is_body else schedule.head_learning_rate
            decay = schedule.weight_decay if weight.dim() > 1 else 0
            groups.setdefault((rate, decay), []).append(weight)
        self.adam = torch.optim.AdamW(
            [
                {"params": weights, "peak": rate, "weight_decay": decay}
                for (rate, decay), weights in groups.items()
            ],
            fused=True,
        )

    def step(self, batches: list[Batch], step: int) -> Tensor:
        """Learn from this process's batches, and return their part of the step's loss."""
        objective, device = self.objective, self.processes.device
        # Dividing by the whole step's counts makes the gradient the same however it was shared out.
        counts = [sum(batch.counts[name] for batch in batches) for name in objective.weights]
        totals = zip(objective.weights.items(), self.processes.totals(counts), strict=True)
        factors = {name: weight / (count or 1) for (name, weight), count in totals if weight}

        self.gradient.zero_()
        total = torch.zeros((), device=device)
        for batch in batches:
            with mixed_precision(device):
                terms = objective(batch)
            loss = torch.stack([terms[name] * factor for name, factor in factors.items()]).sum()
            torch.autograd.backward(loss)
            total += loss.detach()
        norm: Tensor = self.processes.add_up(self.gradient).norm()
        self.gradient.div_((norm / MAX_GRADIENT_NORM).clamp(min=1))

        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * self._rate(step)
        self.adam.step()
        if self.schedule.averaging:
            # The average of a short run must not linger at its start.
            decay = min(self.schedule.averaging, (1 + step) / (10 + step))
            with torch.no_grad():
                torch._foreach_lerp_(self.average, self.weights, 1 - decay)
        # A gradient that is not finite shows in the loss, without waiting for the device.
        return total + 0 * norm

    def _rate(self, step: int) -> float:
        warm_up = self.schedule.warm_up * self.steps
        return min((step + 1) / (warm_up or 1), 1) * (1 + math.cos(math.pi * step / self.steps)) / 2

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the averaged weights in the network for the length of the block."""
        if not self.schedule.averaging:
            yield
            return
        with torch.no_grad():
            current = [weight.clone() for weight in self.weights]
            torch._foreach_copy_(self.weights, self.average)
            yield
            torch._foreach_copy_(self.weights, current)

    def state(self) -> dict[str, Any]:
        weights = self.objective.state_dict()
        return {"weights": weights, "average": self.average, "adam": self.adam.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["weights"])
        self.average = [weight.to(self.processes.device) for weight in state["average"]]
        self.adam.load_state_dict(state["adam"])
