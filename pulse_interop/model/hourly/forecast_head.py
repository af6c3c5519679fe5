"""The distribution of each variable's highest and lowest score within any horizon.

Each is a mixture of logistic curves, so the head answers any limit, and a limit that is further
out never gets a higher risk.

Shapes: B predictions, F features, V variables, D the width, N forecasts, L limits, K curves.
"""

from typing import Final, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.model.hourly.features import FEATURES
from pulse_interop.model.hourly.statistics import LAST, MEDIUM_MEAN

LONGEST_HORIZON: Final = 48
CONTEXT, HIDDEN, CURVES, HORIZON_FEATURES = 8, 32, 2, 3


class ForecastHead(nn.Module):
    """Each variable has a small network, over its own features and some of the trunk's vector."""

    def __init__(self, variables: int, width: int) -> None:
        super().__init__()
        inputs = FEATURES + CONTEXT + HORIZON_FEATURES
        self.context = nn.Parameter(torch.randn(variables, CONTEXT, width) / (3 * width) ** 0.5)
        self.expand = nn.Parameter(torch.randn(variables, inputs, HIDDEN) / inputs**0.5)
        self.expand_bias = nn.Parameter(torch.zeros(variables, 1, HIDDEN))
        self.contract = nn.Parameter(0.02 * torch.randn(variables, HIDDEN, 3 * CURVES * 2))
        # Each curve's centre, log width and log share. They start apart, or would never part.
        spread = torch.linspace(0, 1, CURVES)
        start = torch.stack([0.3 * spread, spread - 1, 0 * spread]).repeat_interleave(2, dim=1)
        self.contract_bias = nn.Parameter(start.flatten().repeat(variables, 1, 1))

    @torch.no_grad()
    def inherit(self, earlier: Self) -> None:
        for new, old in zip(self.parameters(), earlier.parameters(), strict=True):
            new[: len(old)] = old

    def forward(
        self,
        vector_BD: Tensor,
        features_BFV: Tensor,
        horizon_B: Tensor,
        chosen: slice = slice(None),
    ) -> Tensor:
        """Return the curves of the `chosen` variables: a row for each variable and prediction."""
        context = self.context[chosen]
        context_BVC = F.linear(vector_BD, context.flatten(0, 1)).view(-1, *context.shape[:2])
        own_VBF = features_BFV[:, :, chosen].permute(2, 0, 1)
        log_B = horizon_B.log() - 2
        horizon_VB3 = torch.stack([log_B, log_B**2 / 2, horizon_B / 24], 1).expand(
            len(context), -1, -1
        )
        parts = own_VBF, context_BVC.transpose(0, 1), horizon_VB3
        inputs = torch.cat([part.to(context_BVC.dtype) for part in parts], 2)
        hidden = F.gelu(torch.baddbmm(self.expand_bias[chosen], inputs, self.expand[chosen]))
        curves = torch.baddbmm(self.contract_bias[chosen], hidden, self.contract[chosen]).float()
        # The curves are placed from where the variable now stands, which goes in a last column.
        present_VB1 = own_VBF[:, :, [LAST, MEDIUM_MEAN]].mean(2, keepdim=True)
        return torch.cat([curves, present_VB1], 2).flatten(0, 1)


def exceedance(curves: Tensor, limits_LN: Tensor) -> Tensor:
    """Return the probabilities that the highest score is above, and the lowest below, each limit.

    `curves` is N rows of the head's output, and the result is L by 2 by N.
    """
    columns = curves.T.contiguous()
    centre_K2N, log_width_K2N, log_share_K2N = columns[:-1].view(3, CURVES, 2, len(curves))
    # The lowest score is the highest of the negated scores.
    sign_21 = curves.new_tensor([[1], [-1]])
    distance_LK2N = centre_K2N + sign_21 * (columns[-1] - limits_LN)[:, None, None]
    passed_LK2N = torch.sigmoid(distance_LK2N * torch.exp(-log_width_K2N.clamp(-4, 3)))
    return torch.sum(passed_LK2N * log_share_K2N.softmax(0), 1)
