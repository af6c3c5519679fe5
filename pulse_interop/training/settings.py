"""Training settings: a preset, a TOML file over it, and single values over that."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

from pulse_interop.model.settings import (
    Amount,
    Augmentation,
    Between,
    Count,
    NetworkSettings,
    SelfSupervision,
    Share,
    TokenSettings,
)
from pulse_interop.schemas.errors import InputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from pulse_interop.model.trained import TrainedModel

Section = TypeVar("Section", bound="DataclassInstance")
Seed = Annotated[int, Between(0, 2**63 - 1)]


@dataclass(frozen=True)
class Schedule:
    """AdamW under a cosine schedule."""

    epochs: Count
    learning_rate: Amount
    head_learning_rate: Amount
    # Stays in one step, over all processes. Gradients accumulate when they don't fit at once.
    batch_stays: Count = 128
    warm_up: Share = 0.05
    weight_decay: Amount = 0.05
    # The decay of the moving average of the weights that is validated and kept; 0 for none.
    averaging: Share = 0.0

    def rate(self, part: str, epoch_steps: int) -> float:
        """Return the rate of the "body", its "first" layer, a "head" or a "direct" path."""
        return self.head_learning_rate if part == "head" else self.learning_rate

    def shrinkage(self, part: str, epoch_steps: int) -> float:
        """Return the share of a full step by which the lasso draws a weight back to its start."""
        return 0


@dataclass(frozen=True)
class PretrainSettings(SelfSupervision, Schedule):
    epochs: Count = 20
    learning_rate: Amount = 2e-3
    head_learning_rate: Amount = 2e-3
    batch_stays: Count = 64


@dataclass(frozen=True)
class FinetuneSettings(Augmentation, Schedule):
    epochs: Count = 6
    learning_rate: Amount = 6e-4
    head_learning_rate: Amount = 1e-3
    averaging: Share = 0.99
    label_fraction: Share = 1.0
    # Above 0, a single hour of prediction becomes the range from this one to it.
    earliest_hour: Amount = 0
    auxiliary_weight: Amount = 1.0
    # About how many of a stay's labelled hours are drawn in each epoch.
    hours_per_stay: Count = 8
    # The weight of the rule that a more deranged value never lowers the risk of death.
    derangement_weight: Amount = 0.5
    # The direct path learns fast. Its rate is this, divided by the root of an epoch's steps.
    direct_learning_rate: Amount = 0.1
    # A weight on an input stays where it started unless its gradient, over an epoch, is about so
    # many standard errors from 0.
    lasso: Amount = 1.8

    def rate(self, part: str, epoch_steps: int) -> float:
        if part == "direct":
            return self.direct_learning_rate / math.sqrt(epoch_steps)
        return super().rate(part, epoch_steps)

    def shrinkage(self, part: str, epoch_steps: int) -> float:
        # Adam's step is about one batch's gradient in its standard errors.
        return self.lasso / math.sqrt(epoch_steps) if part in ("direct", "first") else 0


@dataclass(frozen=True)
class Settings:
    preset: str = "default"
    seed: Seed = 0
    # Apart from `seed`, so that every run on a dataset holds out the same patients.
    split_seed: Seed = 0
    device: str = "auto"
    checkpoint_seconds: Amount = 60
    tokens: TokenSettings = field(default_factory=TokenSettings)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    pretrain: PretrainSettings = field(default_factory=PretrainSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)


def load_settings(
    preset: str | None = None,
    file: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    start: "TrainedModel | None" = None,
) -> Settings:
    """Return the settings for a run. `overrides` has keys such as "finetune.epochs".

    A run that continues from `start` keeps its preset, tokens and shape.
    """
    written, given = read_settings(file), dict(overrides or {})
    name = preset or given.get("preset") or written.get("preset") or (start and start.preset)
    presets = tomllib.loads(Path(__file__).with_name("presets.toml").read_text())
    if (name := str(name or "default")) not in presets:
        raise InputError(f"There is no preset {name!r}. The presets are: {', '.join(presets)}.")
    settings = Settings()
    for layer in (presets[name].pop("like", name), name):
        settings = _updated(settings, presets[layer], "")
    if start:
        shape = start.network.config.shape
        settings = replace(settings, tokens=start.tokenizer.settings, network=shape)
    try:
        settings = _updated(settings, written, "")
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    settings = replace(_updated(settings, given, ""), preset=name)
    _check_together(settings, start)
    return settings


def read_settings(file: str | Path | None) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(file).expanduser().read_text("utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as a UTF-8 TOML file: {error}.") from error


def _updated(section: Section, changes: Mapping[str, Any], prefix: str) -> Section:
    types = get_type_hints(type(section), include_extras=True)
    for key, value in changes.items():
        name, dot, rest = key.partition(".")
        if name not in types or (dot and not is_dataclass(types[name])):
            raise InputError(f"There is no setting {prefix}{key}. Use one of: {', '.join(types)}.")
        if not is_dataclass(types[name]):
            checked = _checked(value, types[name], prefix + name)
        elif dot or isinstance(value, Mapping):
            checked = _updated(getattr(section, name), {rest: value} if dot else value, f"{name}.")
        else:
            raise InputError(f"{name} is a section. Set one of its keys, as in {name}.KEY.")
        section = replace(section, **{name: checked})
    return section


def _checked(value: Any, kind: Any, name: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(_checked(item, arguments[0], name) for item in items)
    if origin is Literal:
        valid, wanted = value in arguments, "one of " + ", ".join(arguments)
    elif origin is Annotated:
        number, bounds = arguments
        valid = isinstance(value, int | number) and not isinstance(value, bool)
        valid = valid and bounds.low <= value <= bounds.high and math.isfinite(value)
        wanted = f"a {'whole ' * (number is int)}number from {bounds.low}"
        wanted += f" to {bounds.high}" if math.isfinite(bounds.high) else " up"
    else:
        valid, wanted = isinstance(value, kind), "true or false" if kind is bool else "text"
    if not valid:
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return value


def _check_together(settings: Settings, start: "TrainedModel | None") -> None:
    shape, plan = settings.network, settings.pretrain
    if shape.width % shape.heads or shape.window % 2:
        raise InputError("network.width must be a multiple of network.heads, and window even.")
    if plan.earliest_hour > plan.latest_hour:
        raise InputError("pretrain.earliest_hour is after pretrain.latest_hour.")
    if start and (
        settings.preset != start.preset
        or settings.tokens.form != start.tokenizer.settings.form
        or replace(start.network.config.shape, dropout=shape.dropout) != shape
    ):
        raise InputError(
            f"{start.name} has the {start.preset} preset, and its shape cannot change. "
            "To train another kind of model, pass --from scratch."
        )
