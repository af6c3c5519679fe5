"""config.json as transformers reads it."""

from importlib import import_module
from typing import Any

from transformers.configuration_utils import PretrainedConfig
from transformers.models.auto.configuration_auto import AutoConfig


class PulsePretrainedConfig(PretrainedConfig):  # type: ignore[no-untyped-call]
    """It holds the fields of `PulseConfig`."""

    # As in `model.config`, which would load torch.
    model_type = "pulse-icu"

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        # Registers the model's class, which `AutoModel` looks for once it has read a configuration.
        # Any sooner, and transformers may be in the middle of importing its base class.
        import_module("pulse_interop.model.hub.modeling")

    @property
    def hidden_size(self) -> int:
        """The width of a prediction's vector."""
        return int(self.network["width"])


AutoConfig.register(PulsePretrainedConfig.model_type, PulsePretrainedConfig)
