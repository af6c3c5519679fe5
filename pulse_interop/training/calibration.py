"""Turn logits into probabilities that hold on validation data, and score them there."""

from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import torch

from pulse_interop.model.heads import TaskHeads, risks_of
from pulse_interop.model.stays import Floats, Integers
from pulse_interop.schemas.labels import Target
from pulse_interop.training.metrics import auroc, count_outcomes

Logits = npt.NDArray[np.floating[Any]]

# Standard deviations of a prior around "no change", so that a few outcomes move little.
LOG_SCALE_PRIOR: Final = 0.2
SHIFT_PRIOR: Final = 0.5


@dataclass(frozen=True)
class TaskScore:
    loss: float
    auroc: float | None
    # Stays that have another answer than the task's commonest.
    outcomes: int

    def shortfalls(self, other: "TaskScore") -> list[str]:
        """Describe each measure in which this score is worse than the `other`."""
        found = []
        if self.loss > other.loss:
            found.append(f"loss {self.loss:.3f} against {other.loss:.3f}")
        if self.auroc is not None and other.auroc is not None and self.auroc < other.auroc:
            found.append(f"AUROC {self.auroc:.3f} against {other.auroc:.3f}")
        return found


def score(
    heads: TaskHeads, logits: Logits, truth: npt.NDArray[np.float32], stay: Integers
) -> dict[Target, TaskScore]:
    """Score each task that has any label."""
    given = torch.from_numpy(logits).double()
    losses = heads.losses(given, torch.from_numpy(truth).double())
    risks = risks_of(heads.columns, given).nan_to_num().numpy()
    scores = {}
    for target, columns in heads.columns.items():
        labelled = ~np.isnan(truth[:, columns.start])
        if labelled.any():
            answers = truth[labelled, columns]
            areas = map(auroc, answers.T, risks[labelled, columns].T)
            aurocs = [] if target.kind == "regression" else [a for a in areas if a is not None]
            loss = losses[target.name].item() / len(answers)
            mean = float(np.mean(aurocs)) if aurocs else None
            scores[target] = TaskScore(loss, mean, count_outcomes(answers, stay[labelled]))
    return scores


def calibrate(
    heads: TaskHeads, logits: Logits, truth: npt.NDArray[np.float32], stay: Integers | None = None
) -> Floats:
    """Fit Platt scaling into `heads`, and return the `logits` that they now give.

    Each task has one scale and each risk column a shift, so no ranking changes. A regression is
    left as it is. The hours of one `stay` are alike, so together they count as one example.
    """
    given, answers = torch.from_numpy(logits).double(), torch.from_numpy(truth).double()
    weight = 1 if stay is None else len(np.unique(stay)) / max(len(stay), 1)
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
            if target.kind != "regression":
                total = total + weight * labels * losses[target.name]
        torch.autograd.backward(total)
        return total

    optimizer.step(negative_log_posterior)  # type: ignore[no-untyped-call]
    scale, added = log_scale.detach().exp().repeat_interleave(widths), shift.detach()
    heads.scale.mul_(scale.to(heads.scale))
    heads.shift.mul_(scale.to(heads.shift)).add_(added.to(heads.shift))
    return (given * scale + added).numpy()
