"""What every kind of network has in common, and its two files.

Shapes: B predictions, D the model's width, C risk columns.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from pulse_interop.model.config import PulseConfig
from pulse_interop.model.heads import TaskHeads, places_of
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target


class PulseModel(nn.Module):
    """Each kind of network is a subclass, which `from_pretrained` chooses.

    It is a plain module, since importing transformers takes longer than most predictions do.
    `model.hub` wraps it for transformers.
    """

    # The parts that pretraining shapes, and that fine-tuning changes more slowly than the heads.
    body: ClassVar[tuple[str, ...]]

    heads: TaskHeads

    def __init__(self, config: PulseConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def device(self) -> torch.device:
        return self.heads.bias.device

    def num_parameters(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    @classmethod
    def starting(cls, config: PulseConfig, start: Self | None, recorded: Sequence[int]) -> Self:
        """Return a network to train, with the weights of every name and task that `start` knows.

        `recorded` are the variables that the training data holds.
        """
        raise NotImplementedError

    def forward(self, tokens: dict[str, Tensor], lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return each prediction's calibrated logits and its vector."""
        raise NotImplementedError

    def prepare(self, batches: Iterable[dict[str, Tensor]]) -> None:
        """Measure whatever the network needs to know of its inputs before it is fine-tuned."""

    def estimates(
        self, tokens: dict[str, Tensor], lengths: Sequence[int]
    ) -> tuple[list[Tensor], Tensor]:
        """Return the logits that fine-tuning takes a loss of, and each prediction's vector."""
        logits_BC, vector_BD = self.forward(tokens, lengths)
        return [logits_BC], vector_BD

    def logits(
        self, tokens: dict[str, Tensor], lengths: Sequence[int], tasks: Sequence[Target]
    ) -> Tensor:
        """Return the logits of some tasks, for which a network may run less of itself."""
        logits_BC, _ = self.forward(tokens, lengths)
        return logits_BC[:, places_of(self.heads.columns, tasks)]

    def save_pretrained(self, folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(self.config.to_json(), indent=1) + "\n")
        weights = {name: weight.contiguous() for name, weight in self.state_dict().items()}
        save_file(weights, folder / "model.safetensors", {"format": "pt"})

    @staticmethod
    def from_pretrained(folder: str | Path) -> "PulseModel":
        # Imported here, since the table is made of this class's subclasses.
        from pulse_interop.model.architectures import ARCHITECTURES

        config = PulseConfig.from_json(json.loads(Path(folder, "config.json").read_bytes()))
        # The first weights are drawn at random, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = ARCHITECTURES[config.form].network(config)
        faults = network.load_state_dict(load_file(Path(folder, "model.safetensors")), strict=False)
        require_every_weight(folder, faults.missing_keys, faults.unexpected_keys)
        return network.eval()


def require_every_weight(
    folder: str | Path, missing: Collection[str], unexpected: Collection[str]
) -> None:
    for fault, names in (("missing", missing), ("unexpected", unexpected)):
        if names:
            raise InputError(f"{folder} has {fault} weights ({min(names)}). Copy the model again.")
