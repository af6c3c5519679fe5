"""Pretraining: at random hours, forecast each variable's highest and lowest value ahead.

Shapes: B predictions, V variables, N forecasts (a variable that was measured ahead), L limits.
"""

from functools import cached_property
from typing import Final

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.model.hourly.features import corrupted
from pulse_interop.model.hourly.forecast_head import LONGEST_HORIZON, exceedance
from pulse_interop.model.hourly.network import Forecaster
from pulse_interop.model.hourly.scores import scored, scores
from pulse_interop.model.network import PulseModel
from pulse_interop.model.objective import Batch, Pretraining
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.settings import SelfSupervision
from pulse_interop.model.stays import EncodedStays, Floats, Integers, ranks
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import tensors

# An epoch draws at least so many hours of a stay. A long stay gives more, or the sickest patients
# would count for too little.
FEWEST_HOURS, WIDEST_SPACING = 8, 8
LIMITS: Final = 4
# The limits are drawn from so many scores, which are evenly spread up to this one either way.
LIMIT_CHOICES, WIDEST_LIMIT = 128, 3
# Which variables exist gives the hospital away, so the trunk does not see them all.
VARIABLE_DROPOUT: Final = 0.15


class FutureExtremes(Pretraining):
    def __init__(self, network: PulseModel, tokenizer: Tokenizer, plan: SelfSupervision) -> None:
        super().__init__(network, tokenizer, plan)
        self.variables = len(tokenizer.vocabulary.variables)
        # Whether each variable will be recorded, which is all that some treatments have to tell.
        self.presence_head = nn.Linear(network.config.shape.width, self.variables)
        self.weights = {"forecast_loss": 1.0, "presence_loss": 0.1}

    @staticmethod
    def hours_read(plan: SelfSupervision) -> float:
        return plan.latest_hour

    def prepare(self, stays: EncodedStays, random: KeyedRandom, device: torch.device) -> Batch:
        stay, hours, horizons = self._drawn(stays, random)
        tokens, basis = self.tokenizer.inputs(stays[stay], hours)
        generator = torch.Generator().manual_seed(random.number(f"hidden {stays.rows[0]}"))
        features = torch.from_numpy(tokens.arrays["features"])

        highest, lowest, is_present = self._future(stays, stay, hours, horizons)
        measured = np.flatnonzero(np.isfinite(highest))
        choice = torch.rand(LIMITS, len(measured), generator=generator).numpy()
        choice = (choice + np.arange(LIMITS)[:, None]) * (LIMIT_CHOICES / LIMITS)
        limits = self._limits[measured // len(stay), choice.astype(np.int64)]
        arrays = {
            "features": features.numpy(),
            "patient": tokens.arrays["patient"],
            "corrupted": corrupted(features, 0, VARIABLE_DROPOUT, generator).numpy(),
            "horizons": horizons,
            "measured": measured,
            "limits": limits,
            "passed": np.stack([highest[measured] > limits, lowest[measured] < limits], 1),
            "present": is_present.reshape(self.variables, -1).T,
        }
        counts = {"forecast_loss": 2.0 * limits.size, "presence_loss": float(is_present.size)}
        return Batch([], tensors(arrays, device), counts, int(basis.events.sum()))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        given, forecaster = batch.tensors, self.network.forecaster
        assert isinstance(forecaster, Forecaster)
        vector_BD = forecaster(given["corrupted"], given["patient"])
        curves = forecaster.head(vector_BD, given["features"], given["horizons"])
        risks_L2N = exceedance(curves.index_select(0, given["measured"]), given["limits"])
        # The chance of the answer that came true.
        right_L2N = torch.where(given["passed"], risks_L2N, 1 - risks_L2N)
        presence_BV = self.presence_head(vector_BD).float() + given["horizons"].log()[:, None]
        return {
            "forecast_loss": -(right_L2N + 1e-6).log().sum(),
            "presence_loss": F.binary_cross_entropy_with_logits(
                presence_BV, given["present"].float(), reduction="sum"
            ),
        }

    def _drawn(self, stays: EncodedStays, random: KeyedRandom) -> tuple[Integers, Floats, Floats]:
        """Spread some whole hours over each stay, each with a horizon that its record reaches."""
        ends = np.minimum(stays.observed_hours, self.plan.latest_hour)
        ends = np.maximum(np.ceil(ends - 1e-6), 2)
        counts = np.maximum(ends // WIDEST_SPACING, FEWEST_HOURS).astype(np.int64)
        stay, draw = np.repeat(np.arange(len(stays)), counts), ranks(counts)
        keys = stays.rows[stay], draw
        share = (draw + random.uniform("hour", *keys)) / counts[stay]
        hours = 1 + np.floor(share * (ends[stay] - 1))
        horizons = np.ceil(LONGEST_HORIZON * random.uniform("horizon", *keys) ** 1.5).clip(min=1)
        return stay, hours, np.minimum(horizons, ends[stay] - hours)

    def _future(
        self, stays: EncodedStays, stay: Integers, hours: Floats, horizons: Floats
    ) -> tuple[npt.NDArray[np.float32], npt.NDArray[np.float32], npt.NDArray[np.bool_]]:
        """Return the highest and lowest score ahead, and whether there is any event.

        Each has a row for each variable and prediction, in that order.
        """
        final = self.tokenizer.known(stays.gathered(), np.full(len(stays), np.inf))
        readings = scored(self.tokenizer.readings(final), self.tokenizer.vocabulary)
        keys = (readings.stay << 32) + readings.hour
        order = np.argsort(keys)
        first, stop = (
            np.searchsorted(keys[order], (stay << 32) + limit.astype(np.int64), side="right")
            for limit in (hours, hours + horizons)
        )
        ahead = order[np.repeat(first, stop - first) + ranks(stop - first)]
        row = readings.variable[ahead] * len(stay) + np.repeat(np.arange(len(stay)), stop - first)

        highest, negated_lowest = np.full((2, self.variables * len(stay)), -np.inf, np.float32)
        values = np.nan_to_num(readings.value.astype(np.float32), nan=np.inf)[ahead]
        np.maximum.at(highest, row, np.where(np.isinf(values), -np.inf, values))
        np.maximum.at(negated_lowest, row, -values)
        is_present = np.zeros(len(highest), dtype=bool)
        is_present[row] = True
        return highest, -negated_lowest, is_present

    @cached_property
    def _limits(self) -> npt.NDArray[np.float32]:
        """Each variable's choice of limits: values that occur, so that ties are learned."""
        wanted = np.linspace(-WIDEST_LIMIT, WIDEST_LIMIT, LIMIT_CHOICES)
        # A draw that rounds up to the end finds the last choice once more.
        table = np.zeros((self.variables, LIMIT_CHOICES + 1), dtype=np.float32)
        for row, variable in zip(table, self.tokenizer.vocabulary.variables, strict=True):
            if variable.percentiles:
                occurring = scores(variable, np.array(variable.percentiles))
                nearest = occurring[np.abs(occurring - wanted[:, None]).argmin(1)]
                row[:] = np.append(nearest, nearest[-1])
        return table
