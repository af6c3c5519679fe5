"""The network's configuration, and config.json, which transformers reads too."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Final, Self

from pulse_interop.model.settings import NetworkSettings
from pulse_interop.model.tokenizer import FORMAT_1_STATISTICS, Tokenizer
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target

FORMAT_VERSION: Final = 3
MODEL_TYPE: Final = "pulse-icu"


@dataclass
class PulseConfig:
    format_version: int = FORMAT_VERSION
    form: str = "blocks"
    network: dict[str, Any] = field(default_factory=dict)
    # The number of rows in each embedding.
    sizes: dict[str, int] = field(default_factory=dict)
    tasks: list[dict[str, Any]] = field(default_factory=list)
    # For the hourly network: each branch's variables, by their rows, and its tasks' names.
    branches: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        config = cls(**{one.name: stored[one.name] for one in fields(cls) if one.name in stored})
        if config.format_version > FORMAT_VERSION:
            raise InputError(
                f"The model has format version {config.format_version}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade pulse-interop."
            )
        config.sizes = {"statistic": FORMAT_1_STATISTICS} | config.sizes
        return config

    def to_json(self) -> dict[str, Any]:
        return {"model_type": MODEL_TYPE, **asdict(self)}

    @classmethod
    def of(cls, tokenizer: Tokenizer, shape: NetworkSettings, targets: list[Target]) -> Self:
        vocabulary = tokenizer.vocabulary
        sizes = {
            "variable": len(vocabulary.variables),
            "summary": tokenizer.summaries,
            "statistic": tokenizer.statistics,
            "unit": len(vocabulary.units),
            "order_name": len(vocabulary.order_names),
            "order_description": len(vocabulary.order_descriptions),
            "position": tokenizer.settings.max_events,
        }
        tasks = [asdict(target) for target in targets]
        return cls(form=tokenizer.settings.form, network=asdict(shape), sizes=sizes, tasks=tasks)

    @property
    def shape(self) -> NetworkSettings:
        return NetworkSettings(**self.network)

    @property
    def targets(self) -> list[Target]:
        return [Target(task["name"], task["kind"], tuple(task["classes"])) for task in self.tasks]
