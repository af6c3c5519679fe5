"""The task heads (section 4.6), their losses (equations 15 to 18) and their calibration.

Shapes: B stays, D the model's width, C the risk columns of all tasks.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.schemas.labels import Target


class TaskHeads(nn.Module):
    """One linear head for each task, side by side in one matrix."""

    scale: Tensor
    shift: Tensor

    def __init__(self, targets: list[Target], width: int, dropout: float) -> None:
        super().__init__()
        self.columns = dict(_columns(targets))
        count = sum(len(target.risk_columns) for target in targets)
        self.dropout = nn.Dropout(dropout)
        self.weight = nn.Parameter(0.01 * torch.randn(count, width))
        self.bias = nn.Parameter(torch.zeros(count))
        self.register_buffer("scale", torch.ones(count))
        self.register_buffer("shift", torch.zeros(count))

    def forward(self, stay_BD: Tensor) -> Tensor:
        with torch.autocast(stay_BD.device.type, enabled=False):
            logits_BC = F.linear(self.dropout(stay_BD.float()), self.weight, self.bias)
        return logits_BC * self.scale + self.shift

    def risks(self, logits_BC: Tensor) -> Tensor:
        risks_BC = logits_BC.sigmoid()
        for target, columns in self.columns.items():
            if target.kind == "multiclass":
                risks_BC[:, columns] = logits_BC[:, columns].softmax(1)
        return risks_BC

    def losses(self, logits_BC: Tensor, truth_BC: Tensor) -> dict[str, Tensor]:
        """Sum each task's loss over the stays whose label is not NaN."""
        losses = {}
        for target, columns in self.columns.items():
            logits, truth = logits_BC[:, columns], truth_BC[:, columns]
            if target.kind == "multiclass":
                loss_B = F.cross_entropy(logits, truth.nan_to_num(), reduction="none")
            else:
                each = F.binary_cross_entropy_with_logits(
                    logits, truth.nan_to_num(), reduction="none"
                )
                loss_B = each.mean(1)
            losses[target.name] = (loss_B * ~truth[:, 0].isnan()).sum()
        return losses

    @torch.no_grad()
    def start_at_prevalence(self, truth_BC: Tensor) -> None:
        share_C = (truth_BC.nansum(0) + 0.5) / ((~truth_BC.isnan()).sum(0) + 1)
        for target, columns in self.columns.items():
            share = share_C[columns]
            self.bias[columns] = share.log() if target.kind == "multiclass" else share.logit()

    @torch.no_grad()
    def inherit(self, earlier: "TaskHeads") -> None:
        """Take over the calibrated head of each task that `earlier` has too."""
        for target in self.columns.keys() & earlier.columns.keys():
            new, old = self.columns[target], earlier.columns[target]
            self.weight[new] = earlier.weight[old] * earlier.scale[old, None]
            self.bias[new] = earlier.bias[old] * earlier.scale[old] + earlier.shift[old]


def _columns(targets: list[Target]) -> Iterator[tuple[Target, slice]]:
    first = 0
    for target in targets:
        yield target, slice(first, first + len(target.risk_columns))
        first += len(target.risk_columns)
