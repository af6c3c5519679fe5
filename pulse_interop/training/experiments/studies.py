"""Each study, as the runs that it makes for one of its values and one seed.

A study checks its settings as it lists its runs, so that a slip stops it before any training.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.splits import folds
from pulse_interop.training.corpus import Part
from pulse_interop.training.experiments.bench import Bench, Row
from pulse_interop.training.experiments.representations import mapped
from pulse_interop.training.pretraining import pretrain
from pulse_interop.training.settings import Settings

FRACTIONS: Final = "0,1,5,10,30,50,100"
MASKED: Final = ("input", "chart", "procedure", "value")


@dataclass(frozen=True)
class Run:
    # Runs of one model and value are averaged over their repeats.
    model: str
    value: str
    repeat: int
    perform: Callable[[], list[Row]]


@dataclass(frozen=True)
class Study:
    # What `values` are: a column's name, and an axis's label.
    varied: str
    label: str
    values: str
    runs: Callable[[Bench, str, int], Iterator[Run]]
    # The preset to train from scratch, for a study that `pulse-open` does not suit.
    preset: str | None = None
    repeats_over_seeds: bool = True


def _cross_validation(bench: Bench, value: str, seed: int) -> Iterator[Run]:
    if bench.splits is not None:
        raise InputError("Cross-validation draws its own folds, so it takes no --splits.")
    if not value.isdecimal() or int(value) < 2:
        raise InputError(f"The number of folds must be 2 or more, not {value!r}.")

    def perform(part: Part, tested: Any) -> list[Row]:
        return bench.score(bench.finetune(bench.settings, bench.start, part), tested)

    splits = folds(bench.dataset.stay_table, int(value), bench.settings.split_seed)
    for fold, parts in enumerate(splits, start=1):
        part = Part(bench.dataset, parts)
        yield Run(bench.start_name, value, fold, partial(perform, part, bench.test_stays(part)))


def _transfer(bench: Bench, value: str, seed: int) -> Iterator[Run]:
    settings = bench.settings_with({"seed": seed, "finetune.label_fraction": _share(value)})
    if (start := bench.start) is None:
        raise InputError("This study sets a trained model against scratch. Name it with --from.")
    if _share(value):
        yield Run(start.name, value, seed, partial(_tuned, bench, settings, start))
        yield Run("scratch", value, seed, partial(_tuned, bench, settings, None))
    elif seed == bench.settings.seed:
        yield Run(start.name, value, seed, lambda: bench.score(start, bench.tested))


def _limited_variables(bench: Bench, value: str, seed: int) -> Iterator[Run]:
    changes = {"tokens.variables": "limited", "finetune.label_fraction": _share(value)}
    settings = bench.settings_with(changes | {"seed": seed})

    def perform() -> list[Row]:
        full = _reference(bench, seed)
        if _share(value):
            return _tuned(bench, settings, full)
        limited = replace(full.tokenizer, settings=settings.tokens)
        return bench.score(replace(full, tokenizer=limited), bench.tested)

    yield Run("limited set", value, seed, perform)
    yield Run(
        "all variables", "100", seed, lambda: bench.score(_reference(bench, seed), bench.tested)
    )


def _windows(bench: Bench, value: str, seed: int) -> Iterator[Run]:
    labels = bench.labels_at(_number(value))
    name = f"tuned at {bench.method['hours']:g} h"
    yield Run(name, value, seed, lambda: bench.score(_reference(bench, seed), bench.tested, labels))


def _long_stays(bench: Bench, value: str, seed: int) -> Iterator[Run]:
    settings = bench.settings_with({"seed": seed, "tokens.long_stays": value})
    yield Run(bench.start_name, value, seed, partial(_tuned, bench, settings, bench.start))


def _ablations(bench: Bench, value: str, seed: int) -> Iterator[Run]:
    without = [] if value == "none" else [value]
    settings = bench.settings_with({"seed": seed, "tokens.without": without})
    if settings.tokens.form != "events" and value not in ("none", "value", "time"):
        raise InputError(
            f"The {settings.preset} preset has no {value} embedding. Use a model of the paper "
            "preset, or --values none,value,time."
        )
    yield Run(bench.start_name, value, seed, partial(_tuned, bench, settings, bench.start))


def _masking(bench: Bench, value: str, seed: int) -> Iterator[Run]:
    shares = [_share(percent) for percent in value.split("/")]
    if len(shares) != len(MASKED):
        raise InputError(
            f"Write a masking ratio as four percentages, as 30/30/30/5, not {value!r}."
        )
    ratios = {f"pretrain.mask_{kind}": share for kind, share in zip(MASKED, shares, strict=True)}
    settings = bench.settings_with(ratios | {"seed": seed})
    if settings.tokens.form != "events":
        raise InputError(f"The {settings.preset} preset masks no events. Use --preset paper.")

    def perform() -> list[Row]:
        name = f"pretrained-{value.replace('/', '-')}-{seed}"
        model = bench.kept(name, lambda: pretrain([bench.part], settings, bench.start, bench.work))
        last = model.log[-1]
        table_3 = {key: last[key] for key in last if key.startswith(("precision_", "value_"))}
        return [row | table_3 for row in _tuned(bench, settings, model)]

    yield Run("pretrained", value, seed, perform)


def _tsne(bench: Bench, value: str, seed: int) -> Iterator[Run]:
    if value not in ("before", "after"):
        raise InputError(f"The stages are before and after, not {value!r}.")
    # Training at no rate leaves random weights, with a vocabulary for this data.
    frozen = {"finetune.epochs": 1, "finetune.head_learning_rate": 0}

    def perform() -> list[Row]:
        if value == "after":
            return mapped(bench, _reference(bench, seed))
        return mapped(bench, bench.start or bench.finetune(bench.settings_with(frozen), None))

    yield Run(bench.start_name, value, seed, perform)


def _tuned(bench: Bench, settings: Settings, start: TrainedModel | None) -> list[Row]:
    return bench.score(bench.finetune(settings, start), bench.tested)


def _reference(bench: Bench, seed: int) -> TrainedModel:
    """The model that the user's settings give, unchanged by the study."""
    settings = bench.settings_with({"seed": seed})
    return bench.kept(f"fine-tuned-{seed}", lambda: bench.finetune(settings, bench.start))


def _number(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        raise InputError(f"This study's --values are numbers, and {value!r} is none.") from None


def _share(percent: str) -> float:
    if not 0 <= (number := _number(percent.removesuffix("%"))) <= 100:
        raise InputError(f"{percent!r} is no percentage from 0 to 100.")
    return number / 100


STUDIES: Final = {
    "cross-validation": Study("folds", "Folds", "5", _cross_validation, repeats_over_seeds=False),
    "transfer": Study("labels_percent", "Training labels used (%)", FRACTIONS, _transfer),
    "limited-variables": Study(
        "labels_percent", "Training labels used (%)", FRACTIONS, _limited_variables
    ),
    "windows": Study("hours", "Hour of prediction", "12,24,48", _windows),
    "long-stays": Study("events", "Events kept", "first,last,fit", _long_stays, preset="paper"),
    "ablations": Study(
        "without",
        "Embedding left out",
        "none,value,unit,time,position,order_name,order_description",
        _ablations,
        preset="paper",
    ),
    "masking": Study(
        "masked_percent",
        "Inputs / charts / procedures / values masked (%)",
        "30/30/30/0,30/30/30/5,30/30/30/10,30/30/30/15,30/15/30/5,20/15/20/15",
        _masking,
        preset="paper",
    ),
    "tsne": Study("stage", "Fine-tuning", "before,after", _tsne, repeats_over_seeds=False),
}
