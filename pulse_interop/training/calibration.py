"""Turn logits into probabilities that hold on validation data, and score them there."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import numpy.typing as npt
import torch

from pulse_interop.model.heads import TaskHeads
from pulse_interop.model.stays import Floats
from pulse_interop.schemas.labels import Target
from pulse_interop.training.metrics import auroc, count_outcomes

# Standard deviations of a prior around "no change", so that a few outcomes move little.
LOG_SCALE_PRIOR: Final = 0.2
SHIFT_PRIOR: Final = 0.5


@dataclass(frozen=True)
class TaskScore:
    loss: float
    auroc: float | None
    # Stays outside the task's commonest answer.
    outcomes: int

    def __str__(self) -> str:
        return f"loss {self.loss:.3f}" + (f", AUROC {self.auroc:.3f}" if self.auroc else "")

    def is_worse_than(self, other: "TaskScore") -> bool:
        return self.loss > other.loss or (self.auroc or 0) < (other.auroc or 0)


def score(
    heads: TaskHeads, logits: Floats, truth: npt.NDArray[np.float32]
) -> dict[Target, TaskScore]:
    """Score each task that has any label."""
    losses = heads.losses(torch.from_numpy(logits), torch.from_numpy(truth).double())
    risks = heads.risks(torch.from_numpy(logits)).nan_to_num().numpy()
    scores = {}
    for target, columns in heads.columns.items():
        labelled = ~np.isnan(truth[:, columns.start])
        if labelled.any():
            answers, given = truth[labelled, columns], risks[labelled, columns]
            aurocs = [area for area in map(auroc, answers.T, given.T) if area is not None]
            loss = losses[target.name].item() / len(answers)
            mean = float(np.mean(aurocs)) if aurocs else None
            scores[target] = TaskScore(loss, mean, count_outcomes(answers))
    return scores


def calibrate(heads: TaskHeads, logits: Floats, truth: npt.NDArray[np.float32]) -> Floats:
    """Fit Platt scaling into `heads`, and return the `logits` that they now give.

    Each task has one scale and each risk column a shift, so no ranking changes.
    """
    given, answers = torch.from_numpy(logits), torch.from_numpy(truth).double()
    widths = torch.tensor([len(target.risk_columns) for target in heads.columns])
    log_scale = torch.zeros(len(widths), dtype=torch.float64, requires_grad=True)
    shift = torch.zeros(given.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([log_scale, shift], line_search_fn="strong_wolfe", max_iter=50)

    def negative_log_posterior() -> torch.Tensor:
        optimizer.zero_grad()
        losses = heads.losses(given * log_scale.exp().repeat_interleave(widths) + shift, answers)
        total = (
            (log_scale / LOG_SCALE_PRIOR).square().sum() + (shift / SHIFT_PRIOR).square().sum()
        ) / 2
        for target in heads.columns:
            # A task of several labels has their mean as its loss.
            labels = len(target.classes) if target.kind == "multilabel" else 1
            total = total + labels * losses[target.name]
        torch.autograd.backward(total)
        return total

    optimizer.step(negative_log_posterior)  # type: ignore[no-untyped-call]
    scale, added = log_scale.detach().exp().repeat_interleave(widths), shift.detach()
    heads.scale.mul_(scale.to(heads.scale))
    heads.shift.mul_(scale.to(heads.shift)).add_(added.to(heads.shift))
    return (given * scale + added).numpy()
