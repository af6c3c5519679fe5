"""The network's configuration, as transformers saves it in config.json."""

from dataclasses import asdict
from typing import Any, Final, Self

from transformers import PretrainedConfig

from pulse_interop.model.settings import NetworkSettings
from pulse_interop.model.tokenizer import FORMAT_1_STATISTICS, Tokenizer
from pulse_interop.schemas.labels import Target

FORMAT_VERSION: Final = 3


class PulseConfig(PretrainedConfig):  # type: ignore[no-untyped-call]
    model_type = "pulse-icu"

    def __init__(self, **fields: Any) -> None:
        self.format_version: int = fields.pop("format_version", FORMAT_VERSION)
        self.form: str = fields.pop("form", "blocks")
        self.network: dict[str, Any] = fields.pop("network", {})
        # The number of rows in each embedding.
        self.sizes: dict[str, int] = {"statistic": FORMAT_1_STATISTICS} | fields.pop("sizes", {})
        self.tasks: list[dict[str, Any]] = fields.pop("tasks", [])
        # For the hourly network: each branch's variables, by their rows, and its tasks' names.
        self.branches: list[dict[str, Any]] = fields.pop("branches", [])
        super().__init__(**fields)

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
