"""From a variable's statistics to the numbers that the network's first layers weigh.

Shapes: B predictions, S statistics, F features, V variables, P facts about the patient.
"""

from typing import Final

import numpy as np
import torch
from torch import Tensor

from pulse_interop.model.hourly.statistics import (
    COUNT,
    DEVIATION,
    HOURS_SINCE,
    LAST,
    LEVELS,
    LONG_MEAN,
    MEDIUM_MEAN,
    NEVER,
)
from pulse_interop.model.stays import Floats, Integers

FEATURES: Final = 17
# The features of a variable's values. The rest say whether, when and how often it was recorded.
OF_VALUES: Final = slice(0, 14)
IS_RECORDED, RECENCY, FREQUENCY = 14, 15, 16
# Time in the ICU is a slope between each two of these hours, and stands still after the last.
HOUR_KNOTS: Final = (0, 12, 24, 48, 56, 64, 96, 168, 336)
PATIENT_FEATURES: Final = 4 + len(HOUR_KNOTS) - 1
# The last of those, which are 0 for the first two days.
LATE_FEATURES: Final = 5


def variable_features(statistics_BSV: Tensor) -> Tensor:
    """Return features of about unit size, which are all 0 for a variable that is absent."""
    rows = torch.split(statistics_BSV, 1, dim=1)
    main_B2V = torch.cat([rows[LAST], rows[MEDIUM_MEAN]], 1)
    features = [
        statistics_BSV[:, LEVELS],
        # Too high and too low may both be harmful, which no straight line can say.
        (main_B2V - 1).relu(),
        (-main_B2V - 1).relu(),
        2 * (rows[LAST] - rows[LONG_MEAN]),
        2 * rows[DEVIATION],
        (rows[HOURS_SINCE] < NEVER).float(),
        recency(rows[HOURS_SINCE]),
        frequency(rows[COUNT]),
    ]
    return torch.cat(features, 1)


def recency(hours_since: Tensor) -> Tensor:
    return (1 + hours_since / 4).reciprocal()


def frequency(count: Tensor) -> Tensor:
    return count.log1p() / 2


def patient_features(ages: Floats, sexes: Integers, hours: Floats) -> Floats:
    older = np.nan_to_num((np.minimum(ages, 90) - 62) / 16)
    female = (sexes == 1) * 1.0 - (sexes == 2)
    passed = ramps(hours, HOUR_KNOTS)
    just_admitted = 2 * np.exp(-np.minimum(hours, 96) / 4)
    return np.column_stack([older, np.maximum(older, 0), female, just_admitted, passed])


def ramps(values: Floats, knots: tuple[float, ...]) -> Floats:
    """Return a column for each two neighbouring knots, which rises from 0 to 1 between them."""
    return np.asarray((values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)


def corrupted(
    features_BFV: Tensor, noise: float, variable_dropout: float, generator: torch.Generator
) -> Tensor:
    """Blur the values and hide whole variables, as another hospital's records might."""
    count, _, variables = features_BFV.shape
    # The share that is hidden varies, so that the network also meets complete records.
    hidden_B11 = 2 * variable_dropout * torch.rand(count, 1, 1, generator=generator)
    kept_B1V = torch.rand(count, 1, variables, generator=generator) >= hidden_B11
    features_BFV = features_BFV * kept_B1V
    if noise:
        noise_BFV = torch.randn(count, OF_VALUES.stop + 1, variables, generator=generator)
        noise_BFV *= noise * features_BFV[:, IS_RECORDED, None]
        features_BFV[:, OF_VALUES] += noise_BFV[:, OF_VALUES]
        features_BFV[:, LEVELS] += noise_BFV[:, -1:] / 2
    return features_BFV
