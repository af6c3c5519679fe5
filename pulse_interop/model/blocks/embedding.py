"""Piecewise-linear functions of each variable's statistics.

Shapes: B stays, S summarised variables, N blocks, K knots of all statistics, D the model's width.
"""

from typing import Final

import torch
from torch import Tensor, nn

from pulse_interop.model.blocks.statistics import SCORE_LIMIT
from pulse_interop.model.config import PulseConfig
from pulse_interop.model.embeddings import Time2Vec, table
from pulse_interop.model.stays import SEXES
from pulse_interop.model.transformer import TransformerModel

KNOTS: Final = 7


def knot_weights(scores: Tensor) -> Tensor:
    """Share each score between its two nearest knots; NaN goes to none."""
    place = (scores.clamp(-SCORE_LIMIT, SCORE_LIMIT) / SCORE_LIMIT + 1) * (KNOTS - 1) / 2
    distance = place[..., None] - torch.arange(KNOTS, device=scores.device)
    return (1 - distance.abs()).clamp(min=0).nan_to_num().flatten(-2)


def _knot_vectors(*shape: int, width: int, size: float = 1) -> nn.Parameter:
    """Start each function as a straight line, so that near values begin with near embeddings."""
    line = torch.arange(KNOTS) / (KNOTS - 1) * 2 - 1
    slopes = torch.randn(*shape, 1, width) * line[:, None]
    vectors = 0.2 * slopes + 0.01 * torch.randn(*shape, KNOTS, width)
    return nn.Parameter(size * vectors.flatten(-3, -2))


class BlockEmbedding(nn.Module):
    def __init__(self, config: PulseConfig) -> None:
        super().__init__()
        width, sizes = config.shape.width, config.sizes
        self.statistics = sizes["statistic"]
        self.variable = table(sizes["variable"], width)
        # Blocks share their knots, which each variable rescales: 1,000 variables stay small.
        self.block_knots = _knot_vectors(self.statistics, width=width)
        self.block_gain = nn.Embedding(sizes["variable"], width)
        self.since_admission = Time2Vec(width)
        self.until_now = Time2Vec(width)
        # Small, since what training leaves of the random start is noise in every risk.
        self.summary_knots = _knot_vectors(
            sizes["summary"], self.statistics, width=width, size=0.25
        )
        self.summary = nn.Parameter(0.1 * torch.randn(sizes["summary"], width))
        self.now = Time2Vec(width)
        self.cls = nn.Parameter(0.1 * torch.randn(width))
        self.age_knots = _knot_vectors(1, width=width)
        self.sex = table(len(SEXES), width, blank=True)

    def forward(self, tokens: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        variable_N, now_B = tokens["variable"], tokens["hours"] / 24
        value_ND = knot_weights(tokens["statistics"][:, : self.statistics]) @ self.block_knots
        block_ND = self.variable(variable_N) + value_ND * self.block_gain(variable_N)
        if "offset" in tokens:
            block_ND = block_ND + self.since_admission(tokens["offset"])
            block_ND = block_ND + self.until_now(now_B[tokens["stay"]] - tokens["offset"])

        weights_BSK = knot_weights(tokens["summaries"][:, :, : self.statistics])
        summary_BSD = self.summary + torch.einsum("bsk,skd->bsd", weights_BSK, self.summary_knots)
        # The knots span the ages from 15 to 95.
        age_BD = knot_weights((tokens["age"][:, None] - 55) / 40 * SCORE_LIMIT) @ self.age_knots
        patient = [self.cls.expand_as(age_BD), age_BD.float(), self.sex(tokens["sex"])]
        leading_BLD = torch.cat([torch.stack(patient, 1), summary_BSD], 1)
        return leading_BLD + self.now(now_B)[:, None], block_ND


class SummaryPooling(nn.Module):
    """The mean of a stay's leading tokens, whose number does not depend on its events."""

    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, hidden_TD: Tensor, tokens: dict[str, Tensor]) -> Tensor:
        leading = hidden_TD.index_select(0, tokens["leading_rows"])
        return leading.view(len(tokens["age"]), -1, hidden_TD.shape[1]).mean(1)


class BlockModel(TransformerModel):
    embedding_type = BlockEmbedding
    pooling_type = SummaryPooling
