"""One step of learning: gradients over all processes, AdamW, and the average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ChainedScheduler, CosineAnnealingLR, LinearLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from pulse_interop.model.encoder import mixed_precision
from pulse_interop.model.objective import Batch, Objective
from pulse_interop.model.processes import Processes
from pulse_interop.training.settings import Schedule

MAX_GRADIENT_NORM: Final = 1.0


class Optimizer:
    def __init__(
        self, objective: Objective, schedule: Schedule, steps: int, processes: Processes
    ) -> None:
        self.objective, self.schedule, self.processes = objective, schedule, processes
        named = [(name, weight) for name, weight in objective.named_parameters() if weight.numel()]
        self.weights: list[Tensor] = [weight for _, weight in named]
        self.average = AveragedModel(objective.network, multi_avg_fn=self._update_average)

        # All gradients lie in one tensor: it is cleared, and summed over processes, at once.
        sizes = [weight.numel() for weight in self.weights]
        self.gradient = torch.zeros(sum(sizes), device=processes.device)
        for weight, own in zip(self.weights, torch.split(self.gradient, sizes), strict=True):
            weight.grad = own.view_as(weight)

        groups: dict[tuple[str, bool], list[Tensor]] = {}
        for name, weight in named:
            part = _part(name, objective.network.body)
            groups.setdefault((part, weight.dim() > 1), []).append(weight)
        epoch_steps = steps // schedule.epochs
        self.adam = torch.optim.AdamW(
            [
                {
                    "params": weights,
                    "lr": schedule.rate(part, epoch_steps),
                    "weight_decay": schedule.weight_decay * is_matrix,
                    "shrinkage": schedule.shrinkage(part, epoch_steps) * is_matrix,
                }
                for (part, is_matrix), weights in groups.items()
            ],
            fused=True,
        )
        self.starts = {
            weight: weight.detach().clone()
            for group in self.adam.param_groups
            if group["shrinkage"]
            for weight in group["params"]
        }
        warm_up = round(schedule.warm_up * steps)
        self.scheduler = ChainedScheduler(
            [
                LinearLR(self.adam, 1 / (warm_up + 1), total_iters=warm_up),
                CosineAnnealingLR(self.adam, steps),
            ]
        )

    def step(self, batches: list[Batch], step: int) -> Tensor:
        """Learn from this process's batches, and return their part of the step's loss."""
        self._step = step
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
            losses = {name: terms[name] * factor for name, factor in factors.items()}
            torch.autograd.backward(torch.stack([*losses.values()]).sum())
            total += sum(
                losses[name].detach() for name in losses if name not in objective.auxiliary
            )
        self.processes.add_up(self.gradient)
        norm: Tensor = torch.nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM)
        self.adam.step()
        self._shrink()
        self.scheduler.step()
        if self.schedule.averaging:
            self.average.update_parameters(objective.network)
        # A gradient that is not finite shows in the loss, without waiting for the device.
        return total + 0 * norm

    @torch.no_grad()
    def _shrink(self) -> None:
        """Take the lasso's step: a weight stays at its start unless its gradient is steady."""
        for group in self.adam.param_groups:
            for weight in group["params"] if group["shrinkage"] else ():
                limit = group["shrinkage"] * group["lr"]
                weight -= (weight - self.starts[weight]).clamp_(-limit, limit)

    def _update_average(self, average: Any, weights: Any, count: Any) -> None:
        # The average of a short run must not linger at its start.
        decay = min(self.schedule.averaging, (1 + self._step) / (10 + self._step))
        get_ema_multi_avg_fn(decay)(average, weights, count)  # type: ignore[no-untyped-call]

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Give the objective the averaged network for the length of the block."""
        network = self.objective.network
        if self.schedule.averaging:
            self.objective.network = self.average.module  # type: ignore[assignment]
        yield
        self.objective.network = network

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])

    def _stateful(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("objective", "average", "adam", "scheduler")}


def _part(name: str, body: tuple[str, ...]) -> str:
    """Return the part of the network, as a schedule names it, that a weight belongs to."""
    if ".direct." in name:
        return "direct"
    if name.endswith("trunk.first.variables"):
        return "first"
    return "body" if set(name.split(".")).intersection(body) else "head"
