"""The paper's attribute-specific embedding (section 4.3) and its pooling (section 4.4).

Shapes: B stays, L leading tokens, N events, T all tokens, D the model's width.
"""

from typing import Final

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.model.config import PulseConfig
from pulse_interop.model.embeddings import Time2Vec, table
from pulse_interop.model.stays import SEXES
from pulse_interop.model.transformer import TransformerModel

OLDEST: Final = 100


class ValueEmbedding(nn.Module):
    """Equations 6 to 12: three gated views of the raw value."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.raw = nn.Linear(1, width)
        self.nonlinear_in = nn.Linear(1, width)
        self.nonlinear_out = nn.Linear(width, width)
        self.log_scale = nn.Parameter(torch.ones(1))
        self.log = nn.Linear(1, width)
        self.gate = nn.Linear(3 * width, 3)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.norm.weight.data.fill_(0.3)

    def forward(self, value_N: Tensor) -> Tensor:
        value_N1 = value_N[:, None]
        log_N1 = value_N1.sign() * torch.log1p(value_N1.abs() + 1e-6) * self.log_scale
        nonlinear_ND = self.nonlinear_out(F.gelu(_spread(self.nonlinear_in, value_N1)))
        views = [nonlinear_ND, _spread(self.raw, value_N1), _spread(self.log, log_N1)]
        views = [view_ND.to(nonlinear_ND.dtype) for view_ND in views]
        gates_N3 = self.gate(torch.cat(views, 1)).sigmoid()
        mixed_ND = sum(gates_N3[:, index, None] * view for index, view in enumerate(views))
        embedded_ND: Tensor = self.norm(self.output(mixed_ND))
        return embedded_ND


def _spread(layer: nn.Linear, value_N1: Tensor) -> Tensor:
    # Not `layer(value)`: mixed precision would first round a pH of 7.39 to 7.375.
    return torch.addcmul(layer.bias, value_N1, layer.weight.T)


class EventEmbedding(nn.Module):
    """Equations 1, 5, 13 and 14."""

    def __init__(self, config: PulseConfig) -> None:
        super().__init__()
        width, sizes = config.shape.width, config.sizes
        self.variable = table(sizes["variable"], width)
        self.names = nn.ModuleDict(
            {
                attribute: table(sizes[attribute], width, blank=True)
                for attribute in ("unit", "order_name", "order_description")
            }
        )
        self.position = table(sizes["position"], width)
        self.time = Time2Vec(width)
        self.value = ValueEmbedding(width)
        self.cls, self.masked_event, self.masked_value = (
            nn.Parameter(0.1 * torch.randn(width)) for _ in range(3)
        )
        self.age = table(OLDEST + 1, width, blank=True)
        self.sex = table(len(SEXES), width, blank=True)

    def forward(self, tokens: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        event_ND = self.variable(tokens["variable"])
        for attribute, embedding in self.names.items():
            if attribute in tokens:
                event_ND = event_ND + embedding(tokens[attribute])
        if "offset" in tokens:
            event_ND = event_ND + self.time(tokens["offset"])
        if "value" in tokens:
            value_N = tokens["value"]
            value_ND = self.value(value_N.nan_to_num()) * ~value_N.isnan()[:, None]
            event_ND = event_ND + _masked(value_ND, tokens.get("masked_value"), self.masked_value)
        event_ND = _masked(event_ND, tokens.get("masked_event"), self.masked_event)
        if "position" in tokens:
            event_ND = event_ND + self.position(tokens["position"])

        age_BD = self.age((tokens["age"].clamp(0, OLDEST) + 1).nan_to_num().long())
        leading = [self.cls.expand_as(age_BD), age_BD, self.sex(tokens["sex"])]
        return torch.stack(leading, 1), event_ND


def _masked(embedded_ND: Tensor, mask_N: Tensor | None, stand_in_D: Tensor) -> Tensor:
    return embedded_ND if mask_N is None else torch.where(mask_N[:, None], stand_in_D, embedded_ND)


class AttentionPooling(nn.Module):
    """Scaled attention pooling over all of a stay's tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, width)
        self.query = nn.Linear(width, 1, bias=False)

    def forward(self, hidden_TD: Tensor, tokens: dict[str, Tensor]) -> Tensor:
        stays, width = len(tokens["age"]), hidden_TD.shape[1]
        leading_stay = torch.arange(stays, device=hidden_TD.device).repeat_interleave(
            len(tokens["leading_rows"]) // stays
        )
        stay_T = torch.cat([leading_stay, tokens["stay"]])[tokens["order"]]
        # tanh bounds the scores, so their exponentials cannot overflow.
        weight_T1 = (self.query(self.key(hidden_TD).tanh()).float() / width**0.5).exp()
        total_B1 = weight_T1.new_zeros(stays, 1).index_add(0, stay_T, weight_T1)
        sum_BD = weight_T1.new_zeros(stays, width).index_add(0, stay_T, weight_T1 * hidden_TD)
        pooled_BD: Tensor = sum_BD / total_B1
        return pooled_BD


class EventModel(TransformerModel):
    embedding_type = EventEmbedding
    pooling_type = AttentionPooling
