"""The network as a transformers model, which is what `AutoModel.from_pretrained` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel
from transformers.utils.generic import ModelOutput

from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.config import PulseConfig
from pulse_interop.model.hub.configuration import PulsePretrainedConfig
from pulse_interop.model.network import require_every_weight


@dataclass
class PulseOutput(ModelOutput):
    """A row for each prediction."""

    # A column for each of the model's risks, calibrated. A regression's is its value.
    logits: Tensor | None = None
    # The vector that the heads read, of `config.hidden_size` numbers.
    pooler_output: Tensor | None = None


class PulsePretrainedModel(PreTrainedModel):  # type: ignore[no-untyped-call]
    config_class = PulsePretrainedConfig
    # A model folder's weights are those of `network`, and transformers adds this prefix to them.
    base_model_prefix = "network"

    def __init__(self, config: PulsePretrainedConfig) -> None:
        super().__init__(config)
        own = PulseConfig.from_json(config.to_dict())
        self.network = ARCHITECTURES[own.form].network(own)
        self.post_init()  # type: ignore[no-untyped-call]

    def _init_weights(self, module: nn.Module) -> None:
        """Leave each part as it initialised itself."""

    def forward(self, lengths: Sequence[int], **tokens: Tensor) -> PulseOutput:
        """Take the inputs that `TorchDataset.collate` gives."""
        return PulseOutput(*self.network(tokens, lengths))

    @classmethod
    def from_pretrained(cls, folder: Any, *args: Any, **options: Any) -> Self:  # type: ignore[override]
        """Load every weight or fail, where transformers would start a missing one afresh."""
        strict: dict[str, Any] = options | {"output_loading_info": True, "use_safetensors": True}
        loaded: Any = super().from_pretrained(folder, *args, **strict)
        require_every_weight(folder, loaded[1]["missing_keys"], loaded[1]["unexpected_keys"])
        model: Self = loaded if options.get("output_loading_info") else loaded[0]
        return model


AutoModel.register(PulsePretrainedConfig, PulsePretrainedModel)
