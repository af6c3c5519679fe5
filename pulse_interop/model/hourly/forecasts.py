"""Which forecasts a network can give, and their logits."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import torch
from torch import Tensor

from pulse_interop.model.hourly.forecast_head import LONGEST_HORIZON
from pulse_interop.model.hourly.network import Forecaster
from pulse_interop.model.hourly.scores import scores
from pulse_interop.model.network import PulseModel
from pulse_interop.model.vocabulary import Vocabulary
from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.labels import Target
from pulse_interop.schemas.variables import variables as dictionary
from pulse_interop.tasks.forecasts import Forecast

# These are charted about once, as facts of the stay.
FIXED: Final = ("icu_type", "height", "weight")


def forecast_variables(network: PulseModel, vocabulary: Vocabulary) -> list[str]:
    known = vocabulary.variables[: network.config.sizes.get("forecast", 0)]
    names = (one.name for one in known if len(set(one.percentiles)) > 1)
    return [name for name in names if name in dictionary() and name not in FIXED]


def check_forecast(name: str, forecast: Forecast, variables: list[str]) -> None:
    """Refuse a forecast that a model of these `variables` was not trained to give."""
    if not variables:
        raise InputError(
            f'The model cannot answer "{name}": it gives no forecasts. Use pulse-open, a model '
            "that was fine-tuned from it, or one that was pretrained with the default preset."
        )
    if forecast.variable not in variables:
        raise InputError(
            f"The model does not forecast {forecast.variable}."
            f"{did_you_mean(forecast.variable, variables)} It forecasts {', '.join(variables)}."
        )
    if not 1 <= forecast.hours <= LONGEST_HORIZON:
        raise InputError(f'"{name}": the model forecasts 1 to {LONGEST_HORIZON} hours ahead.')
    known = dictionary()[forecast.variable]
    if not known.minimum <= forecast.limit <= known.maximum:
        raise InputError(
            f'"{name}": {known.name} is in {known.unit}, from {known.minimum:g} to '
            f"{known.maximum:g}. Give the limit in that unit."
        )


def forecast_logits(
    network: PulseModel,
    vocabulary: Vocabulary,
    tokens: dict[str, Tensor],
    targets: Sequence[Target],
) -> Tensor:
    """Return a column for each of `targets`, whose names have been checked."""
    forecaster, features = network.forecaster, tokens["features"]
    assert isinstance(forecaster, Forecaster)
    vector, logits = forecaster(features, tokens["patient"]), []
    for forecast in filter(None, (Forecast.parse(target.name) for target in targets)):
        place = vocabulary.names.index(forecast.variable)
        [score] = scores(vocabulary.variables[place], np.array([forecast.limit])).tolist()
        logits.append(
            forecaster.logits(vector, features, place, forecast.above, score, forecast.hours)
        )
    return torch.stack(logits, 1)
