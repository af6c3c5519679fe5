"""The task heads (section 4.6), their losses (equations 15 to 18) and their calibration.

Shapes: B predictions, D the model's width, C the risk columns of all tasks.
"""

from collections.abc import Iterable, Mapping
from typing import Final, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.schemas.labels import Target

# A regression's error counts by its size beyond this share of the labels' deviation, so that its
# head gives about the median.
SQUARED_ERROR_UP_TO: Final = 0.1


class TaskHeads(nn.Module):
    """One linear head for each task, side by side in one matrix.

    A regression's "logit" is its value, for which `scale` and `shift` hold the labels' deviation
    and median.
    """

    scale: Tensor
    shift: Tensor
    # The lowest and the highest value that a regression met in training.
    bounds: Tensor | None

    def __init__(self, targets: list[Target], width: int, dropout: float) -> None:
        super().__init__()
        self.columns = columns_of(targets)
        count = sum(len(target.risk_columns) for target in targets)
        self.dropout = nn.Dropout(dropout)
        self.weight = nn.Parameter(0.01 * torch.randn(count, width))
        self.bias = nn.Parameter(torch.zeros(count))
        self.register_buffer("scale", torch.ones(count))
        self.register_buffer("shift", torch.zeros(count))
        unbounded = torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, count)
        has_regression = any(target.kind == "regression" for target in targets)
        self.register_buffer("bounds", unbounded if has_regression else None)

    def forward(
        self, vector_BD: Tensor, own: list[int] | slice = slice(None), added_BC: Tensor | int = 0
    ) -> Tensor:
        """Return the logits of the `own` columns, with `added_BC` put in before calibration."""
        with torch.autocast(vector_BD.device.type, enabled=False):
            logits_BC = F.linear(self.dropout(vector_BD.float()), self.weight[own], self.bias[own])
        logits_BC = (logits_BC + added_BC) * self.scale[own] + self.shift[own]
        if self.bounds is None or self.training:
            return logits_BC
        return logits_BC.clamp(*self.bounds[:, own])

    def losses(self, logits_BC: Tensor, truth_BC: Tensor) -> dict[str, Tensor]:
        """Sum each task's loss over the predictions whose label is not NaN."""
        losses, is_known_BC, truth_BC = {}, ~truth_BC.isnan(), truth_BC.nan_to_num()
        for target, columns in self.columns.items():
            logits, truth = logits_BC[:, columns], truth_BC[:, columns]
            if target.kind == "multiclass":
                loss_B = F.cross_entropy(logits, truth, reduction="none")
            elif target.kind == "regression":
                error_B = (logits - truth)[:, 0] / self.scale[columns].to(logits)
                loss_B = F.smooth_l1_loss(
                    error_B, torch.zeros_like(error_B), reduction="none", beta=SQUARED_ERROR_UP_TO
                )
            else:
                loss_B = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(1)
            losses[target.name] = (loss_B * is_known_BC[:, columns.start]).sum()
        return losses

    @torch.no_grad()
    def prepare(self, target: Target, truth_BC: Tensor, *, is_new: bool = True) -> None:
        """Start a new head at what its labels are on the whole, and bound a regression by them."""
        columns, known_BC = self.columns[target], truth_BC[~truth_BC[:, 0].isnan()]
        if target.kind == "regression" and self.bounds is not None:
            self.bounds[:, columns.start] = torch.stack([*known_BC.aminmax()])
            if is_new:
                self.scale[columns], self.shift[columns] = known_BC.std(), known_BC.median()
        elif is_new:
            share_C = (known_BC.sum(0) + 0.5) / (len(known_BC) + 1)
            self.bias[columns] = share_C.log() if target.kind == "multiclass" else share_C.logit()

    @torch.no_grad()
    def inherit(self, earlier: Self, targets: Iterable[Target] | None = None) -> None:
        """Take over the calibrated head of `targets`, or of each task that `earlier` has too."""
        for target in self.columns.keys() & earlier.columns.keys() if targets is None else targets:
            new, old = self.columns[target], earlier.columns[target]
            for name in ("weight", "bias", "scale", "shift"):
                getattr(self, name)[new] = getattr(earlier, name)[old]
            if self.bounds is not None and earlier.bounds is not None:
                self.bounds[:, new] = earlier.bounds[:, old]


def risks_of(targets: Iterable[Target], logits_BC: Tensor) -> Tensor:
    """Return each column's probability, or a regression's value."""
    risks_BC = logits_BC.sigmoid()
    for target, columns in columns_of(targets).items():
        if target.kind == "multiclass":
            risks_BC[:, columns] = logits_BC[:, columns].softmax(1)
        elif target.kind == "regression":
            risks_BC[:, columns] = logits_BC[:, columns]
    return risks_BC


def columns_of(targets: Iterable[Target]) -> dict[Target, slice]:
    """Lay the tasks' risk columns side by side."""
    columns, first = {}, 0
    for target in targets:
        columns[target] = slice(first, first + len(target.risk_columns))
        first += len(target.risk_columns)
    return columns


def places_of(columns: Mapping[Target, slice], targets: Iterable[Target]) -> list[int]:
    spans = (columns[target] for target in targets)
    return [place for span in spans for place in range(span.start, span.stop)]
