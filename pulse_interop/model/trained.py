"""A network with its tokenizer and its history, and the folder that holds them."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from transformers.utils import logging as transformers_logging

from pulse_interop.model.network import PulseModel
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tables.output import check_free, new_folder

BUNDLED: Final = "pulse-open"
FILES: Final = ("config.json", "model.safetensors", "tokenizer.json", "training.json")


@dataclass(frozen=True)
class Stage:
    """One dataset's part in a model's training: enough to tell whom it saw, with no ids."""

    stage: str
    source: str
    synthetic: bool
    fingerprint: str
    rule: dict[str, Any]
    stays: int
    settings: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    network: PulseModel
    tokenizer: Tokenizer
    preset: str
    history: list[Stage]
    log: list[dict[str, Any]]
    # The hours of prediction and the ages that the heads were trained for.
    hours: tuple[float, float] | None = None
    ages: tuple[float, float] | None = None
    warnings: list[str] = field(default_factory=list)
    name: str = "unsaved"

    @property
    def targets(self) -> list[Target]:
        return list(self.network.heads.columns)

    @cached_property
    def version(self) -> str:
        digest = hashlib.sha256()
        for _, weight in sorted(self.network.state_dict().items()):
            digest.update(weight.cpu().numpy().tobytes())
        return digest.hexdigest()[:12]

    def facts(self) -> dict[str, str]:
        stages = (f"{s.stage} on {s.stays:,} stays of {s.source}" for s in self.history)
        spans = {"hours": self.hours, "ages": self.ages}
        return {
            "preset": f"{self.preset}, {self.network.num_parameters():,} parameters",
            "version": self.version,
            "tasks": ", ".join(target.name for target in self.targets) or "none (pretrained only)",
            **{
                name: " to ".join(f"{end:g}" for end in dict.fromkeys(span))
                for name, span in spans.items()
                if span
            },
            "variables": str(len(self.tokenizer.variables)),
            "trained by": "; ".join(stages),
            **({"warnings": " ".join(self.warnings)} if self.warnings else {}),
        }

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        training = {
            "preset": self.preset,
            "hours": self.hours,
            "ages": self.ages,
            "warnings": self.warnings,
            "history": [asdict(stage) for stage in self.history],
            "log": self.log,
        }
        check_replaceable(Path(folder), overwrite)
        with new_folder(Path(folder), overwrite=overwrite) as draft, _quiet_transformers():
            self.network.save_pretrained(draft)
            (draft / "tokenizer.json").write_text(json.dumps(asdict(self.tokenizer)) + "\n")
            (draft / "training.json").write_text(json.dumps(training, indent=1) + "\n")


def check_replaceable(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that is in use, and even with `overwrite` one that is not a model's."""
    check_free(folder, overwrite)
    if others := sorted(entry.name for entry in folder.glob("*") if entry.name not in FILES):
        raise InputError(f"{folder} holds {others[0]}, which is no part of a model. Name another.")


def load_trained(model: str | Path, device: str | None = None) -> TrainedModel:
    """Load `pulse-open`, a model's folder, or a Hugging Face id."""
    target, folder = choose_device(device), _folder(model)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise InputError(f"{model} is not a whole pulse-interop model: it has no {missing[0]}.")
    try:
        with _quiet_transformers():
            network = PulseModel.from_pretrained(folder)
        tokenizer = Tokenizer.from_json(json.loads((folder / "tokenizer.json").read_bytes()))
        fields = json.loads((folder / "training.json").read_bytes())
        fields["history"] = [Stage(**stage) for stage in fields["history"]]
        fields |= {span: tuple(fields[span]) for span in ("hours", "ages") if fields[span]}
        trained = TrainedModel(network, tokenizer, name=Path(model).name, **fields)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{model} is damaged ({error}). Copy the model again.") from error
    if len(tokenizer.vocabulary.variables) != network.config.sizes["variable"]:
        raise InputError(f"{model} holds another model's tokenizer.json. Copy the model again.")
    torch.nn.Module.to(network, target)
    return trained


def choose_device(name: str | None) -> torch.device:
    """Return the named device; with no name, a GPU if there is one."""
    if not name or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"There is no device {name!r} here. Use cpu, or cuda on a machine with a GPU."
        ) from error


def _folder(model: str | Path) -> Path:
    if model == BUNDLED:
        return Path(__file__).with_name(BUNDLED)
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    # A slip in a local path must not turn into a request to the network.
    is_id = isinstance(model, str) and re.fullmatch(r"\w[\w-]*/\w[\w.-]*", model)
    if not is_id or path.parent.exists():
        raise InputError(
            f"There is no model {model}. Name a model's folder, a Hugging Face id "
            f"(owner/name), or {BUNDLED}."
        )
    try:
        return Path(snapshot_download(str(model), allow_patterns=list(FILES)))
    except Exception as error:
        raise InputError(
            f"{model} is no folder, and could not be fetched from Hugging Face "
            f"({type(error).__name__})."
        ) from error


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide its progress bars, and its advice to train weights that we refuse to go without."""
    api: Any = transformers_logging
    bars, verbosity = api.is_progress_bar_enabled(), api.get_verbosity()
    api.disable_progress_bar()
    api.set_verbosity_error()
    try:
        yield
    finally:
        api.set_verbosity(verbosity)
        if bars:
            api.enable_progress_bar()
