"""What the two transformers share: a sequence of tokens for each prediction, and the encoder.

Shapes: B predictions, L leading tokens, N events, T all tokens, D the model's width.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Final, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch
from torch import Tensor, nn

from pulse_interop.model.config import PulseConfig
from pulse_interop.model.encoder import Encoder, EncoderShape
from pulse_interop.model.heads import TaskHeads
from pulse_interop.model.network import PulseModel
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.settings import Augmentation
from pulse_interop.model.stays import EncodedStays, Floats, Integers, ranks
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import Arrays, Basis, Tokens

# [CLS], age and sex.
GLOBAL_TOKENS: Final = 3


class TransformerTokenizer(Tokenizer):
    """Cuts the record anew for each prediction."""

    @abstractmethod
    def tokens(self, known: pa.Table, stays: EncodedStays, hours: Floats) -> Tokens:
        """Return the network's input, from the events that were `known` at each stay's hour."""

    def augmented_tokens(
        self,
        known: pa.Table,
        stays: EncodedStays,
        hours: Floats,
        augmentation: Augmentation,
        random: KeyedRandom,
    ) -> Tokens:
        return self.tokens(known, stays, hours)

    def inputs(self, stays: EncodedStays, hours: Floats) -> tuple[Tokens, Basis]:
        known, variables = self.known(stays.gathered(), hours), len(self.vocabulary.names)
        cells = known["stay_id"].to_numpy().astype(np.int64) * variables + known["event"].to_numpy()
        counts = np.bincount(cells, minlength=len(stays) * variables).reshape(-1, variables)
        basis = Basis(counts.sum(1), (counts > 0).sum(1), self.fits(known, len(stays)))
        return self.tokens(known, stays, hours), basis

    def training_inputs(
        self, stays: EncodedStays, hours: Floats, augmentation: Augmentation, random: KeyedRandom
    ) -> tuple[Tokens, int]:
        known = self.known(stays.gathered(), hours)
        return self.augmented_tokens(known, stays, hours, augmentation, random), known.num_rows

    def batches(self, stays: EncodedStays, hours: Floats, device: torch.device) -> list[Integers]:
        spans = stays.batches(self.event_budget(device))
        return [np.arange(span.start, span.stop) for span in spans]

    def fits(self, known: pa.Table, stays: int) -> npt.NDArray[np.bool_]:
        if self.settings.long_stays != "fit":
            return super().fits(known, stays)
        return np.bincount(self._token_stays(known), minlength=stays) <= self.settings.max_events

    def _token_stays(self, known: pa.Table) -> Integers:
        """Return the stay of each token that counts toward `max_events`."""
        return np.asarray(known["stay_id"].to_numpy())

    def _packed(self, arrays: Arrays, stays: EncodedStays) -> Tokens:
        for attribute in self.settings.without:
            arrays.pop("offset" if attribute == "time" else attribute, None)
        about = {"age": stays.ages, "sex": stays.sexes}
        return Tokens.packed(arrays | about, GLOBAL_TOKENS + self.summaries)

    def _within_limit(self, stay: Integers) -> npt.NDArray[np.bool_]:
        counts = np.bincount(stay)
        rank = ranks(counts)
        if self.settings.long_stays == "last":
            rank = counts[stay] - 1 - rank
        return rank < self.settings.max_events


class TransformerModel(PulseModel):
    """PULSE-ICU: embedding, encoder, pooling and heads."""

    body = ("embedding", "encoder")
    embedding_type: Callable[[PulseConfig], nn.Module]
    # Takes the width.
    pooling_type: Callable[[int], nn.Module]

    def __init__(self, config: PulseConfig) -> None:
        super().__init__(config)
        shape = config.shape
        self.embedding = self.embedding_type(config)
        layers: dict[str, Any] = {**config.network, "window": shape.window or None}
        self.encoder = Encoder(EncoderShape(**layers, global_tokens=GLOBAL_TOKENS))
        self.pooling = self.pooling_type(shape.width)
        self.heads = TaskHeads(config.targets, shape.width, shape.dropout)

    @classmethod
    def starting(cls, config: PulseConfig, start: Self | None, recorded: Sequence[int]) -> Self:
        network = cls(config)
        if start:
            weights = network.state_dict()
            for name, old in start.state_dict().items():
                if not name.startswith("heads."):
                    rows = min(len(old), len(weights[name]))
                    weights[name][:rows] = old[:rows]
            network.heads.inherit(start.heads)
        return network

    def encode(self, tokens: dict[str, Tensor], lengths: Sequence[int]) -> Tensor:
        leading_BLD, event_ND = self.embedding(tokens)
        embedded_TD = torch.cat([leading_BLD.flatten(0, 1), event_ND])
        hidden_TD: Tensor = self.encoder(embedded_TD.index_select(0, tokens["order"]), lengths)
        return hidden_TD

    def forward(self, tokens: dict[str, Tensor], lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
        stay_BD = self.pooling(self.encode(tokens, lengths), tokens)
        return self.heads(stay_BD), stay_BD
