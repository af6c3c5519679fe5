"""Embeddings that several networks use. Shapes: N rows, F frequencies, D the model's width."""

from typing import Final

import torch
from torch import Tensor, nn

FREQUENCIES: Final = 16


def table(rows: int, width: int, *, blank: bool = False) -> nn.Embedding:
    """An embedding; with `blank`, its row 0 is nothing, for a missing or unknown name."""
    embedding = nn.Embedding(rows + blank, width, padding_idx=0 if blank else None)
    embedding.weight.data.mul_(0.1)
    return embedding


class Time2Vec(nn.Module):
    """Equations 2 to 4, on days."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # The linear term, then sines and cosines with periods from 12 days to 5 hours.
        terms = range(FREQUENCIES)
        self.frequency = nn.Parameter(torch.tensor([1, *(0.5 * 1.8 ** (n // 2) for n in terms)]))
        self.phase = nn.Parameter(torch.tensor([0, *(n % 2 * torch.pi / 2 for n in terms)]))
        self.projection = nn.Linear(FREQUENCIES + 1, width)
        self.projection.weight.data.mul_(0.2)
        self.projection.bias.data.zero_()

    def forward(self, days_N: Tensor) -> Tensor:
        angle_NF = torch.addcmul(self.phase, days_N[:, None], self.frequency)
        embedded_ND: Tensor = self.projection(
            torch.cat([angle_NF[:, :1], angle_NF[:, 1:].sin()], 1)
        )
        return embedded_ND
