"""Pretraining: cut a stay at a random hour, fill in hidden values, forecast the rest.

Shapes: B stays, T tokens, K hidden tokens, Q quantile classes, S summarised variables, D width.
"""

from typing import Final, Self

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.model.blocks.statistics import OF_VALUES, STATISTICS, Statistics, summaries
from pulse_interop.model.blocks.tokenizer import BlockTokenizer
from pulse_interop.model.network import PulseModel
from pulse_interop.model.objective import Batch, Pretraining
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.settings import SelfSupervision
from pulse_interop.model.stays import EncodedStays, Floats
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import Arrays, tensors
from pulse_interop.model.transformer import GLOBAL_TOKENS, TransformerModel

FORECAST_HOURS: Final = 24
CLASSES: Final = 8
ANSWER: Final = STATISTICS.index("recent")
# The mean, minimum and maximum.
FORECAST: Final = slice(3)


class Forecasting(Pretraining):
    network: TransformerModel
    tokenizer: BlockTokenizer

    def __init__(self, network: PulseModel, tokenizer: Tokenizer, plan: SelfSupervision) -> None:
        super().__init__(network, tokenizer, plan)
        width = network.config.shape.width
        self.hidden_head = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, CLASSES)
        )
        # For each variable: whether it will be measured, then its mean, minimum and maximum.
        self.forecast_head = nn.Linear(width, 4 * tokenizer.summaries)
        self.weights = {"hidden_loss": 1.0, "presence_loss": 1.0, "forecast_loss": 1.0}

    @staticmethod
    def hours_read(plan: SelfSupervision) -> float:
        return plan.latest_hour + FORECAST_HOURS

    def train(self, mode: bool = True) -> Self:
        """Leave dropout off: the cut and the hidden values are noise enough."""
        return super().train(False)

    def prepare(self, stays: EncodedStays, random: KeyedRandom, device: torch.device) -> Batch:
        tokenizer, plan = self.tokenizer, self.plan
        hours = random.hours(stays.rows, plan.earliest_hour, plan.latest_hour)
        hours = np.minimum(hours, stays.observed_hours)
        events = stays.gathered()
        known = tokenizer.known(events, hours)
        tokens = tokenizer.tokens(known, stays, hours)
        arrays = tokens.arrays | self._hidden(tokens.arrays, stays, random)
        arrays["future"] = self._future(events, hours)
        arrays["has_future"] = stays.observed_hours >= hours + 1
        counts = {
            "hidden_loss": float(len(arrays["hidden_rows"])),
            "presence_loss": float(arrays["has_future"].sum() * tokenizer.summaries),
            "forecast_loss": float(np.isfinite(arrays["future"][:, :, FORECAST]).sum()),
        }
        return Batch(tokens.lengths, tensors(arrays, device), counts, known.num_rows)

    def _hidden(self, arrays: Arrays, stays: EncodedStays, random: KeyedRandom) -> Arrays:
        """Hide the values of whole variables, since a neighbouring hour would give one away."""
        shape = arrays["summaries"].shape
        stay, variable = np.indices(shape[:2]).reshape(2, -1)
        stay, variable = np.append(stay, arrays["stay"]), np.append(variable, arrays["variable"])
        summary_rows = arrays["leading_rows"].reshape(len(stays), -1)[:, GLOBAL_TOKENS:]
        rows = np.append(summary_rows, arrays["event_rows"])
        given = np.vstack([arrays["summaries"].reshape(-1, shape[2]), arrays["statistics"]])

        hidden = random.uniform("hidden", stays.rows[stay], variable) < self.plan.hidden_share
        hidden &= ~np.isnan(given[:, ANSWER])
        answers = given[hidden, ANSWER]
        given[np.ix_(hidden, OF_VALUES)] = np.nan
        return {
            "summaries": given[: summary_rows.size].reshape(shape),
            "statistics": given[summary_rows.size :],
            "hidden_rows": rows[hidden],
            "hidden_answers": answers,
        }

    def _future(self, events: pa.Table, hours: Floats) -> Statistics:
        later = events["offset"].to_numpy() > hours[events["stay_id"].to_numpy()] / 24
        known = self.tokenizer.known(events.filter(later), hours + FORECAST_HOURS)
        readings = self.tokenizer.readings(known, since=hours)
        scores = readings.scored(self.tokenizer.vocabulary)
        return summaries(scores, hours + FORECAST_HOURS, self.tokenizer.summaries)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        given = batch.tensors
        hidden_TD = self.network.encode(given, batch.lengths)
        logits_KQ = self.hidden_head(hidden_TD.index_select(0, given["hidden_rows"])).float()
        place_K = torch.special.ndtr(given["hidden_answers"]) * CLASSES - 0.5
        distance_KQ = place_K[:, None] - torch.arange(CLASSES, device=place_K.device)
        classes_KQ = (-distance_KQ.square()).softmax(1)

        stay_BD = self.network.pooling(hidden_TD, given)
        forecast_BS4 = self.forecast_head(stay_BD).float().unflatten(1, (-1, 4))
        present_BS, values_BS3 = ~given["future"][:, :, -1].isnan(), given["future"][:, :, FORECAST]
        presence_BS = F.binary_cross_entropy_with_logits(
            forecast_BS4[:, :, 0], present_BS.float(), reduction="none"
        )
        error_BS3 = (forecast_BS4[:, :, 1:] - values_BS3.nan_to_num()) * ~values_BS3.isnan()
        return {
            "hidden_loss": F.cross_entropy(logits_KQ, classes_KQ, reduction="sum"),
            "presence_loss": (presence_BS * given["has_future"][:, None]).sum(),
            "forecast_loss": error_BS3.square().sum(),
        }
