"""The direct path: an additive model, with a piecewise-linear curve for each feature and task.

Many outcomes turn on a threshold in a few variables, such as a lactate over 2 or an FiO2 charted
within six hours. A trunk blurs those, so this path learns them as boosted stumps would.

Shapes: B predictions, F features, V variables, R ramps of a variable, P facts about the patient,
C risk columns.
"""

from itertools import pairwise
from typing import Final, Self

import numpy as np
import torch
from torch import Tensor, nn

from pulse_interop.model.hourly.features import (
    FEATURES,
    FREQUENCY,
    PATIENT_FEATURES,
    RECENCY,
    frequency,
    ramps,
    recency,
)
from pulse_interop.model.hourly.statistics import LAST, MAXIMUM, MEDIUM_MEAN, MINIMUM
from pulse_interop.model.hourly.trunk import Places
from pulse_interop.model.linear import linear
from pulse_interop.model.stays import Floats

# A ramp rises from 0 to 1 between two neighbouring knots. All are 0 for an absent variable.
SCORE_KNOTS: Final = torch.tensor([0, 0.5, 1, 1.5, 2, 3])
HOURS_SINCE_KNOTS: Final = torch.tensor([300.0, 96, 48, 24, 16, 10, 6, 4, 2, 1, 0])
COUNT_KNOTS: Final = torch.tensor([0, 0.25, 0.5, 1, 2, 3, 5, 8, 12])
_KNOTS: Final = [
    *(
        (row, sign * SCORE_KNOTS)
        for row in (LAST, MEDIUM_MEAN, MAXIMUM, MINIMUM)
        for sign in (1, -1)
    ),
    (RECENCY, recency(HOURS_SINCE_KNOTS)),
    (FREQUENCY, frequency(COUNT_KNOTS)),
]
# Each ramp's feature, and the values at which it is 0 and 1.
_RAMPS: Final = [(row, *pair) for row, knots in _KNOTS for pair in pairwise(knots.tolist())]

ICU_HOUR_KNOTS: Final = (1, 2, 3, 4, 6, 9, 12, 18, 24, 36, 48, 54, 60, 72)
HOURS_BEFORE_ICU_KNOTS: Final = (0, 0.1, 1, 4, 12, 48, 168, 720)
TIME_RAMPS: Final = len(ICU_HOUR_KNOTS) + len(HOURS_BEFORE_ICU_KNOTS) - 2


def time_ramps(hours: Floats, hours_before_icu: Floats) -> Floats:
    """Return ramps of the time in the ICU, and of that in hospital before it: 0 where unknown."""
    before = ramps(np.nan_to_num(hours_before_icu), HOURS_BEFORE_ICU_KNOTS)
    return np.hstack([ramps(hours, ICU_HOUR_KNOTS), before])


class DirectPath(nn.Module):
    """A linear layer over the features and their ramps."""

    # The inputs' means in training. Measured from them, a weight moves only if its input tells
    # the outcomes apart, and not to stand in for the bias.
    centre: Tensor

    def __init__(self, variables: int, outputs: int) -> None:
        super().__init__()
        self.variables = nn.Parameter(torch.zeros(outputs, FEATURES + len(_RAMPS), variables))
        self.patient = nn.Parameter(torch.zeros(outputs, PATIENT_FEATURES + TIME_RAMPS))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("centre", torch.zeros(self._weights().shape[1]))

    def forward(self, features_BFV: Tensor, patient_BP: Tensor) -> Tensor:
        parts = _inputs(features_BFV, patient_BP)
        weights = torch.split(self._weights(), [part.shape[1] for part in parts], 1)
        return sum(map(linear, parts, weights), self._intercept())

    @torch.no_grad()
    def centre_on(self, features_BFV: Tensor, patient_BP: Tensor) -> None:
        """Measure the inputs from their means in this sample. No output changes."""
        mean = torch.cat([part.mean(0) for part in _inputs(features_BFV, patient_BP)])
        self.bias.add_(self._weights() @ (mean - self.centre))
        self.centre.copy_(mean)

    @torch.no_grad()
    def inherit(self, earlier: Self, variables: Places, outputs: Places) -> None:
        """Take over some outputs of `earlier`, before this path is centred."""
        new, old = outputs
        rows = self.variables[new]
        rows[:, :, variables[0]] = earlier.variables[old][:, :, variables[1]].to(rows)
        self.variables[new] = rows
        self.patient[new] = earlier.patient[old].to(rows)
        self.bias[new] = earlier._intercept()[old].to(rows)

    def _weights(self) -> Tensor:
        return torch.cat([self.variables.flatten(1), self.patient], 1)

    def _intercept(self) -> Tensor:
        return self.bias - (self._weights() * self.centre).sum(1)


def _inputs(features_BFV: Tensor, patient_BP: Tensor) -> list[Tensor]:
    """Return the inputs in three parts, since joining them would take longer than weighing them."""
    row_R, zero_R, one_R = features_BFV.new_tensor(_RAMPS).T
    ramps_BRV = features_BFV.index_select(1, row_R.long())
    ramps_BRV.sub_(zero_R[:, None]).div_((one_R - zero_R)[:, None]).clamp_(0, 1)
    return [features_BFV.flatten(1), ramps_BRV.flatten(1), patient_BP]
