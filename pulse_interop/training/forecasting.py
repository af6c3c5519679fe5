"""The default pretraining: cut a stay at a random hour, fill in hidden values, forecast the rest.

Shapes: B stays, T tokens, K hidden blocks, Q quantile classes, S summarised variables, D width.
"""

from dataclasses import replace
from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.model.network import PulseModel
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import tensors
from pulse_interop.training.chance import Chance
from pulse_interop.training.objective import Batch, Objective
from pulse_interop.training.settings import PretrainSettings

FORECAST_HOURS: Final = 24
# Values are hidden half a day at a time, since a neighbouring hour would give one away.
HIDDEN_HOURS: Final = 12
CLASSES: Final = 8


class Forecasting(Objective):
    stage = "pretrain"

    def __init__(self, network: PulseModel, tokenizer: Tokenizer, plan: PretrainSettings) -> None:
        super().__init__(network, tokenizer)
        self.plan = plan
        width = network.config.shape.width
        self.hidden_head = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, CLASSES)
        )
        # For each variable: whether it will be measured, then its mean, minimum and maximum.
        self.forecast_head = nn.Linear(width, 4 * tokenizer.summaries)
        self.weights = {"hidden_loss": 1.0, "presence_loss": 1.0, "forecast_loss": 1.0}

    def prepare(self, stays: EncodedStays, chance: Chance, device: torch.device) -> Batch:
        tokenizer, plan = self.tokenizer, self.plan
        hours = chance.hours(stays.rows, plan.earliest_hour, plan.latest_hour)
        hours = np.minimum(hours, stays.observed_hours)
        events = stays.gathered()
        known = tokenizer.known(events, hours)
        scores = tokenizer.readings(known).scored(tokenizer.vocabulary)
        tokens = tokenizer.block_tokens(scores, stays, hours)
        arrays = tokens.arrays

        def is_hidden(stay: Integers, variable: Integers, block: Integers) -> npt.NDArray[np.bool_]:
            span = (block - 1) // max(HIDDEN_HOURS // tokenizer.settings.block_hours, 1)
            return chance.uniform("hidden", stays.rows[stay], variable, span) < plan.hidden_share

        unseen = is_hidden(scores.stay, scores.variable, tokenizer.blocks(scores.hour))
        visible = replace(scores, value=np.where(unseen, np.nan, scores.value))
        arrays["summaries"] = visible.summaries(len(stays), tokenizer.summaries)
        hidden = is_hidden(arrays["stay"], arrays["variable"], arrays["block"])
        hidden &= ~np.isnan(arrays["statistics"][:, 0])
        arrays["hidden_answers"] = arrays["statistics"][hidden, 0]
        arrays["hidden_rows"] = arrays["event_rows"][hidden]
        arrays["statistics"][hidden, :-1] = np.nan

        # Vital signs would otherwise outweigh the labs.
        series = (arrays["stay"][hidden] << 16) + arrays["variable"][hidden]
        _, which, repeats = np.unique(series, return_inverse=True, return_counts=True)
        arrays["hidden_weights"] = repeats[which] ** -0.5
        arrays["future"] = self._future(events, hours)
        arrays["has_future"] = stays.observed_hours >= hours + 1
        counts = {
            "hidden_loss": float(arrays["hidden_weights"].sum()),
            "presence_loss": float(arrays["has_future"].sum() * tokenizer.summaries),
            "forecast_loss": float(np.isfinite(arrays["future"][:, :, :3]).sum()),
        }
        return Batch(tokens.lengths, tensors(arrays, device), counts, known.num_rows)

    def _future(self, events: pa.Table, hours: Floats) -> npt.NDArray[np.float32]:
        later = events["offset"].to_numpy() > hours[events["stay_id"].to_numpy()] / 24
        known = self.tokenizer.known(events.filter(later), hours + FORECAST_HOURS)
        readings = self.tokenizer.readings(known, since=hours)
        scores = readings.scored(self.tokenizer.vocabulary)
        return scores.summaries(len(hours), self.tokenizer.summaries)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        given = batch.tensors
        hidden_TD = self.network.encode(given, batch.lengths)
        logits_KQ = self.hidden_head(hidden_TD.index_select(0, given["hidden_rows"])).float()
        place_K = torch.special.ndtr(given["hidden_answers"]) * CLASSES - 0.5
        distance_KQ = place_K[:, None] - torch.arange(CLASSES, device=place_K.device)
        hidden_K = F.cross_entropy(logits_KQ, (-distance_KQ.square()).softmax(1), reduction="none")

        stay_BD = self.network.pooling(hidden_TD, given)
        forecast_BS4 = self.forecast_head(stay_BD).float().unflatten(1, (-1, 4))
        present_BS, values_BS3 = ~given["future"][:, :, -1].isnan(), given["future"][:, :, :3]
        presence_BS = F.binary_cross_entropy_with_logits(
            forecast_BS4[:, :, 0], present_BS.float(), reduction="none"
        )
        error_BS3 = (forecast_BS4[:, :, 1:] - values_BS3.nan_to_num()) * ~values_BS3.isnan()
        return {
            "hidden_loss": (hidden_K * given["hidden_weights"]).sum(),
            "presence_loss": (presence_BS * given["has_future"][:, None]).sum(),
            "forecast_loss": error_BS3.square().sum(),
        }
