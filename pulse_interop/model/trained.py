"""A network with its tokenizer and its history, and the folder that holds them."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from safetensors import SafetensorError

from pulse_interop.model.architectures import ARCHITECTURES, Architecture
from pulse_interop.model.charting import Charting
from pulse_interop.model.hourly.forecasts import check_forecast, forecast_variables
from pulse_interop.model.network import PulseModel
from pulse_interop.model.processes import choose_device
from pulse_interop.model.stages import Stage
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.outputs import Output
from pulse_interop.schemas import written
from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.labels import Target
from pulse_interop.schemas.reading import Reading
from pulse_interop.tasks.forecasts import Forecast
from pulse_interop.tasks.hours import EVERY_HOUR, Hours
from pulse_interop.tasks.question import Question

BUNDLED: Final = "pulse-open"
FILES: Final = ("config.json", "model.safetensors", "tokenizer.json", "training.json")
_CHECKED: Final = ("model.safetensors", "tokenizer.json")


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    network: PulseModel
    tokenizer: Tokenizer
    preset: str
    history: list[Stage]
    log: list[dict[str, Any]]
    # What the heads were trained to answer, and for which ages. None until it is fine-tuned.
    question: Question | None = None
    ages: tuple[float, float] | None = None
    warnings: list[str] = field(default_factory=list)
    name: str = "unsaved"

    @property
    def targets(self) -> list[Target]:
        return list(self.network.heads.columns)

    @property
    def hours(self) -> Hours:
        return self.question.hours if self.question else EVERY_HOUR

    @property
    def forecast_variables(self) -> list[str]:
        known = forecast_variables(self.network, self.tokenizer.vocabulary)
        return [name for name in known if name in self.tokenizer.variables]

    def targets_for(self, tasks: Sequence[str] | None) -> list[Target]:
        """Return the named heads and forecasts, by default every head, or refuse a name."""
        heads = {target.name: target for target in self.targets}
        for name in tasks or ():
            if name in heads:
                continue
            if not (forecast := Forecast.parse(name)):
                raise InputError(
                    f"{self.name} was not trained for {name}.{did_you_mean(name, heads)} It has "
                    f"{', '.join(heads) or 'no task'}"
                    + (
                        ', and forecasts such as "map<65 in 8h".'
                        if self.forecast_variables
                        else "."
                    )
                )
            check_forecast(name, forecast, self.forecast_variables)
        names = dict.fromkeys(heads if tasks is None else tasks)
        return [heads.get(name, Target(name)) for name in names]

    def hours_for(self, tasks: Sequence[str] | None) -> Hours:
        """Return the hours at which it answers these tasks. Forecasts hold at every hour."""
        heads = {target.name for target in self.targets}
        return EVERY_HOUR if tasks and heads.isdisjoint(tasks) else self.hours

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.tokenizer.settings.form]

    def reading(self, source: str) -> Reading | None:
        """Return how the site's data of this source was read when it last trained the model."""
        own = (stage.reading for stage in reversed(self.history) if not stage.public)
        return next((one for one in own if one and one.source == source), None)

    @cached_property
    def charting(self) -> dict[str, Charting]:
        """How its variables were charted at the site that trained it, or else in public data."""
        stages = [stage for stage in self.history if not stage.public] or self.history
        datasets = {stage.fingerprint: stage.charting for stage in stages if stage.charting}
        return {
            name: Charting.pooled(several, len(datasets))
            for name in self.tokenizer.variables
            if (several := [one[name] for one in datasets.values() if name in one])
        }

    @cached_property
    def version(self) -> str:
        digest = hashlib.sha256()
        for _, weight in sorted(self.network.state_dict().items()):
            digest.update(weight.cpu().numpy().tobytes())
        return digest.hexdigest()[:12]

    def facts(self) -> dict[str, str]:
        stages = (f"{s.stage} on {s.stays:,} stays of {s.source}" for s in self.history)
        return {
            "preset": f"{self.preset}, {self.network.num_parameters():,} parameters",
            "version": self.version,
            "tasks": ", ".join(target.name for target in self.targets) or "none (pretrained only)",
            **(
                {"forecasts": ", ".join(self.forecast_variables)} if self.forecast_variables else {}
            ),
            **({"hours": self.hours.in_words()} if self.question else {}),
            **({"ages": f"{self.ages[0]:g} to {self.ages[1]:g}"} if self.ages else {}),
            "variables": str(len(self.tokenizer.variables)),
            "trained by": "; ".join(stages),
            **({"warnings": " ".join(self.warnings)} if self.warnings else {}),
        }

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        with Output(folder, written.MODEL, overwrite).claimed() as output:
            self.write(output.draft)
            output.publish()

    def write(self, draft: Path) -> None:
        """Fill an empty folder with the model's files."""
        training: dict[str, Any] = {
            "preset": self.preset,
            "question": self.question and self.question.to_json(),
            "ages": self.ages,
            "warnings": self.warnings,
            "history": [stage.to_json() for stage in self.history],
            "log": self.log,
        }
        self.network.save_pretrained(draft)
        (draft / "tokenizer.json").write_text(json.dumps(asdict(self.tokenizer)) + "\n")
        training["checksums"] = {name: _checksum(draft / name) for name in _CHECKED}
        (draft / "training.json").write_text(json.dumps(training, indent=1) + "\n")


def load_trained(model: str | Path, device: str | None = None) -> TrainedModel:
    """Load `pulse-open`, a model's folder, or a Hugging Face id."""
    target, folder = choose_device(device), _folder(model)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise InputError(f"{model} is not a whole pulse-interop model: it has no {missing[0]}.")
    try:
        network = PulseModel.from_pretrained(folder)
        tokenizer = ARCHITECTURES[network.config.form].tokenizer.from_json(
            json.loads((folder / "tokenizer.json").read_bytes())
        )
        fields = json.loads((folder / "training.json").read_bytes())
        for name, checksum in fields.pop("checksums", {}).items():
            if checksum != _checksum(folder / name):
                raise ValueError(f"{name} has changed since it was saved")
        fields["question"] = _question(fields)
        if network.config.format_version < 3 and fields["preset"] == "default":
            # The default preset of that time has this name now.
            fields["preset"] = "summaries"
        fields["history"] = list(map(Stage.from_json, fields["history"]))
        fields["ages"] = fields["ages"] and tuple(fields["ages"])
        trained = TrainedModel(network, tokenizer, name=Path(model).name, **fields)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{model} is damaged ({error}). Copy the model again.") from error
    if len(tokenizer.vocabulary.variables) != network.config.sizes["variable"]:
        raise InputError(f"{model} holds another model's tokenizer.json. Copy the model again.")
    network.to(target)
    return trained


def _question(fields: dict[str, Any]) -> Question | None:
    if span := fields.pop("hours", None):
        # Up to format 2, a model kept its first and last hour, and nothing of its tasks.
        return Question({}, Hours(((span[0], span[1]),)))
    return Question.from_json(fields["question"]) if fields.get("question") else None


def _checksum(file: Path) -> str:
    with file.open("rb") as stored:
        return hashlib.file_digest(stored, "sha256").hexdigest()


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
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(str(model), allow_patterns=list(FILES)))
    except Exception as error:
        raise InputError(
            f"{model} is no folder, and could not be fetched from Hugging Face "
            f"({type(error).__name__})."
        ) from error
