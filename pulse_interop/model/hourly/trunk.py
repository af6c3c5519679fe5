"""A residual network from all of a prediction's features to one vector.

Shapes: B predictions, F features, V variables, P facts about the patient, D the width.
"""

from typing import Self, TypeAlias

import torch
from torch import Tensor, nn

from pulse_interop.model.hourly.features import FEATURES, LATE_FEATURES, PATIENT_FEATURES
from pulse_interop.model.linear import Linear, linear
from pulse_interop.model.settings import NetworkSettings

# Where the same things are in a new layer, and in an earlier one.
Places: TypeAlias = tuple[list[int], list[int]]


class FeatureWeights(nn.Module):
    """A linear layer over all features, with a row for each variable so that more can be added."""

    def __init__(self, variables: int, outputs: int) -> None:
        super().__init__()
        self.variables = nn.Parameter(0.02 * torch.randn(variables, FEATURES, outputs))
        patient = 0.06 * torch.randn(PATIENT_FEATURES, outputs)
        # Hours that training never reaches then count as the last that it did.
        patient[-LATE_FEATURES:] = 0
        self.patient = nn.Parameter(patient)

    def forward(self, features_BFV: Tensor, patient_BP: Tensor) -> Tensor:
        weights = self.variables.transpose(0, 1).flatten(0, 1)
        return linear(features_BFV.flatten(1), weights.T) + linear(patient_BP, self.patient.T)

    @torch.no_grad()
    def inherit(self, earlier: Self, variables: Places) -> None:
        self.variables[variables[0]] = earlier.variables[variables[1]].to(self.variables)
        self.patient.copy_(earlier.patient)


class Trunk(nn.Module):
    def __init__(self, variables: int, shape: NetworkSettings) -> None:
        super().__init__()
        self.first = FeatureWeights(variables, shape.width)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(shape.width),
                Linear(shape.width, shape.feed_forward),
                nn.GELU(),
                Linear(shape.feed_forward, shape.width),
            )
            for _ in range(shape.layers)
        )
        self.norm = nn.LayerNorm(shape.width)

    def forward(self, features_BFV: Tensor, patient_BP: Tensor) -> Tensor:
        hidden_BD = self.first(features_BFV, patient_BP)
        for layer in self.layers:
            hidden_BD = hidden_BD + layer(hidden_BD)
        vector_BD: Tensor = self.norm(hidden_BD)
        return vector_BD

    def inherit(self, earlier: Self, variables: Places) -> None:
        self.first.inherit(earlier.first, variables)
        self.layers.load_state_dict(earlier.layers.state_dict())
        self.norm.load_state_dict(earlier.norm.state_dict())
