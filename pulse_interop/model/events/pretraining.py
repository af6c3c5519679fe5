"""The paper's pretraining (section 4.5): masked event prediction and value prediction.

Shapes: T tokens, K masked events, M masked values, D the model's width, V variables.
"""

from typing import Final

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pulse_interop.model.network import PulseModel
from pulse_interop.model.objective import Batch, Pretraining
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.settings import SelfSupervision
from pulse_interop.model.stays import EncodedStays, ranks
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import tensors
from pulse_interop.model.transformer import TransformerModel, TransformerTokenizer

EVENT_TYPES: Final = ("input", "chart", "procedure")
# The paper's chartevents hold labs too.
TYPE_OF_KIND: Final = {"input": 0, "order": 0, "chart": 1, "lab": 1, "output": 1, "procedure": 2}
VALUE_VARIABLES: Final = (
    *("hr", "resp", "o2sat", "sbp", "dbp", "temp"),
    *("wbc", "na", "k", "bicar", "hgb"),
)


class MaskedEvents(Pretraining):
    network: TransformerModel
    tokenizer: TransformerTokenizer

    def __init__(self, network: PulseModel, tokenizer: Tokenizer, plan: SelfSupervision) -> None:
        super().__init__(network, tokenizer, plan)
        variables, width = tokenizer.vocabulary.variables, network.config.shape.width
        self.event_head = nn.Linear(width, len(variables))
        self.value_head = nn.Linear(width, 1)
        self.types = np.array([TYPE_OF_KIND[variable.kind] for variable in variables])
        self.ratios = np.array([plan.mask_input, plan.mask_chart, plan.mask_procedure])[self.types]
        self.value_ratios = plan.mask_value * np.isin(tokenizer.vocabulary.names, VALUE_VARIABLES)
        self.weights = {"event_loss": 1.0, "value_loss": 0.001}
        self.weights |= {f"precision_{name}": 0.0 for name in (*EVENT_TYPES, "all")}

    def examples(
        self, train: EncodedStays, validation: EncodedStays
    ) -> tuple[EncodedStays, EncodedStays]:
        """Cut long stays into segments, and keep them all to training."""
        limit = self.tokenizer.settings.max_events
        is_long = validation.lengths > limit
        return train.joined(validation[is_long]).segmented(limit), validation[~is_long]

    def prepare(self, stays: EncodedStays, random: KeyedRandom, device: torch.device) -> Batch:
        hours = np.full(len(stays), np.inf)
        tokens = self.tokenizer.tokens(self.tokenizer.known(stays.gathered(), hours), stays, hours)
        stay, variable = tokens.arrays["stay"], tokens.arrays["variable"]
        value = tokens.arrays.get("value", np.full(len(stay), np.nan))
        event = stays.starts[stay] + ranks(np.bincount(stay))
        masked = random.uniform("event", event) < self.ratios[variable]
        masked_value = random.uniform("value", event) < self.value_ratios[variable]
        masked_value &= ~masked & ~np.isnan(value)

        types = self.types[variable[masked]]
        answers = {
            "masked_event": masked,
            "masked_value": masked_value,
            "event_answer_rows": tokens.arrays["event_rows"][masked],
            "event_answers": variable[masked],
            "event_types": types,
            "value_answer_rows": tokens.arrays["event_rows"][masked_value],
            "value_answers": value[masked_value],
        }
        counts = [len(types), masked_value.sum(), *np.bincount(types, minlength=3), len(types)]
        return Batch(
            tokens.lengths,
            tensors(tokens.arrays | answers, device),
            dict(zip(self.weights, map(float, counts), strict=True)),
            len(stay),
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        given = batch.tensors
        hidden_TD = self.network.encode(given, batch.lengths)
        logits_KV = self.event_head(hidden_TD.index_select(0, given["event_answer_rows"])).float()
        with torch.autocast(hidden_TD.device.type, enabled=False):
            value_M = self.value_head(hidden_TD.index_select(0, given["value_answer_rows"]))[:, 0]
        right_K = logits_KV.argmax(1) == given["event_answers"]
        terms = [
            F.cross_entropy(logits_KV, given["event_answers"], reduction="sum"),
            F.mse_loss(value_M, given["value_answers"], reduction="sum"),
            *((right_K & (given["event_types"] == kind)).sum() for kind in range(len(EVENT_TYPES))),
            right_K.sum(),
        ]
        return dict(zip(self.weights, terms, strict=True))
