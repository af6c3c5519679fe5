"""What every kind of network is to transformers and to training.

Shapes: B predictions, D the model's width, C risk columns.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from torch import Tensor, nn
from transformers import PreTrainedModel

from pulse_interop.model.config import FORMAT_VERSION, PulseConfig
from pulse_interop.model.heads import TaskHeads
from pulse_interop.schemas.errors import InputError


class PulseModel(PreTrainedModel):  # type: ignore[no-untyped-call]
    """Each kind of network is a subclass, which `from_pretrained` chooses."""

    config_class = PulseConfig
    main_input_name = "tokens"
    # The parts that pretraining shapes, and that fine-tuning changes more slowly than the heads.
    body: ClassVar[tuple[str, ...]]

    heads: TaskHeads

    def _init_weights(self, module: nn.Module) -> None:
        """Leave each part as it initialised itself."""

    @classmethod
    def starting(cls, config: PulseConfig, start: Self | None, recorded: Sequence[int]) -> Self:
        """Return a network to train, with the weights of every name and task that `start` knows.

        `recorded` are the variables that the training data holds.
        """
        raise NotImplementedError

    def forward(self, tokens: dict[str, Tensor], lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return each prediction's calibrated logits and its vector."""
        raise NotImplementedError

    @classmethod
    def from_pretrained(cls, folder: Any, *args: Any, **options: Any) -> Self:  # type: ignore[override]
        """Load every weight or fail, where transformers would start a missing one afresh."""
        # Imported here, since the table is made of this class's subclasses.
        from pulse_interop.model.architectures import ARCHITECTURES

        config = options.get("config") or PulseConfig.from_pretrained(folder, **options)
        if config.format_version > FORMAT_VERSION:
            raise InputError(
                f"The model has format version {config.format_version}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade pulse-interop."
            )
        kind = ARCHITECTURES[config.form].network
        options |= {"output_loading_info": True, "use_safetensors": True}
        loaded: Any = super(PulseModel, kind).from_pretrained(folder, *args, **options)
        model: Self = loaded[0]
        for fault in ("missing", "unexpected"):
            if names := sorted(loaded[1][f"{fault}_keys"]):
                raise InputError(
                    f"{folder} has {fault} weights ({names[0]}). Copy the model again."
                )
        return model
