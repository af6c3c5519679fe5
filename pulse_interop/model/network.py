"""PULSE-ICU as a transformers model: embedding, encoder, pooling and heads.

Shapes: B stays, L leading tokens, N events, T all tokens, D the model's width, C risk columns.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.config import FORMAT_VERSION, PulseConfig
from pulse_interop.model.encoder import Encoder, EncoderShape
from pulse_interop.model.heads import TaskHeads
from pulse_interop.model.tokenizer import GLOBAL_TOKENS
from pulse_interop.schemas.errors import InputError


class PulseModel(PreTrainedModel):  # type: ignore[no-untyped-call]
    config_class = PulseConfig
    main_input_name = "tokens"

    def __init__(self, config: PulseConfig) -> None:
        super().__init__(config)
        if config.format_version > FORMAT_VERSION:
            raise InputError(
                f"The model has format version {config.format_version}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade pulse-interop."
            )
        shape, architecture = config.shape, ARCHITECTURES[config.form]
        self.embedding = architecture.embedding(config)
        layers: dict[str, Any] = {**config.network, "window": shape.window or None}
        self.encoder = Encoder(EncoderShape(**layers, global_tokens=GLOBAL_TOKENS))
        self.pooling = architecture.pooling(shape.width)
        self.heads = TaskHeads(config.targets, shape.width, shape.dropout)
        self.post_init()  # type: ignore[no-untyped-call]

    def _init_weights(self, module: nn.Module) -> None:
        """Leave each part as it initialised itself."""

    def encode(self, tokens: dict[str, Tensor], lengths: Sequence[int]) -> Tensor:
        leading_BLD, event_ND = self.embedding(tokens)
        embedded_TD = torch.cat([leading_BLD.flatten(0, 1), event_ND])
        hidden_TD: Tensor = self.encoder(embedded_TD.index_select(0, tokens["order"]), lengths)
        return hidden_TD

    def forward(self, tokens: dict[str, Tensor], lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return each stay's calibrated logits and its vector."""
        stay_BD = self.pooling(self.encode(tokens, lengths), tokens)
        return self.heads(stay_BD), stay_BD

    @torch.no_grad()
    def inherit(self, earlier: Self) -> None:
        """Take over the weights of every name and task that `earlier` knows."""
        weights = self.state_dict()
        for name, old in earlier.state_dict().items():
            if not name.startswith("heads."):
                rows = min(len(old), len(weights[name]))
                weights[name][:rows] = old[:rows]
        self.heads.inherit(earlier.heads)

    @classmethod
    def from_pretrained(cls, folder: Any, *args: Any, **options: Any) -> Self:  # type: ignore[override]
        """Load every weight or fail, where transformers would start a missing one afresh."""
        options |= {"output_loading_info": True, "use_safetensors": True}
        loaded: Any = super().from_pretrained(folder, *args, **options)
        model: Self = loaded[0]
        for fault in ("missing", "unexpected"):
            if names := sorted(loaded[1][f"{fault}_keys"]):
                raise InputError(
                    f"{folder} has {fault} weights ({names[0]}). Copy the model again."
                )
        return model
