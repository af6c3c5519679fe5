"""Each study, as the runs that it makes for one of its values and one seed.

A study checks its settings as it lists its runs, so that a slip stops it before any training.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

import pyarrow as pa

from pulse_interop.evaluation.experiments.experiment import Experiment, Row
from pulse_interop.evaluation.experiments.folds import folds
from pulse_interop.evaluation.experiments.representations import mapped
from pulse_interop.evaluation.results import BASELINE
from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.events.pretraining import MaskedEvents
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError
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
    # Each tested stay's risks and labels, where a study can give them.
    predictions: Callable[[], pa.Table] | None = None


@dataclass(frozen=True)
class Study:
    # What `values` are: a column's name, and an axis's label.
    varied: str
    label: str
    values: str
    runs: Callable[[Experiment, str, int], Iterator[Run]]
    # The preset to train from scratch, for a study that `pulse-open` does not suit.
    preset: str | None = None
    repeats_over_seeds: bool = True


def _cross_validation(experiment: Experiment, value: str, seed: int) -> Iterator[Run]:
    if experiment.split is not None:
        raise InputError(
            "Cross-validation draws its own folds: by patient, or by hospital with --splits site."
        )
    if not value.isdecimal() or int(value) < 2:
        raise InputError(f"The number of folds must be 2 or more, not {value!r}.")
    for fold in folds(experiment, int(value)):
        yield Run(experiment.start_name, value, fold.number, fold.model_scores, fold.predictions)
        if experiment.baseline:
            yield Run(BASELINE, value, fold.number, fold.baseline_scores)


def _transfer(experiment: Experiment, value: str, seed: int) -> Iterator[Run]:
    settings = experiment.settings_with({"seed": seed, "finetune.label_fraction": _share(value)})
    if (start := experiment.start) is None:
        raise InputError("This study compares a trained model with a new one. Name it with --from.")
    if _share(value):
        yield Run(start.name, value, seed, partial(_tuned, experiment, settings, start))
        yield Run("scratch", value, seed, partial(_tuned, experiment, settings, None))
    elif seed == experiment.settings.seed:
        yield Run(start.name, value, seed, lambda: experiment.score(start, experiment.tested))


def _limited_variables(experiment: Experiment, value: str, seed: int) -> Iterator[Run]:
    changes = {"tokens.variables": "limited", "finetune.label_fraction": _share(value)}
    settings = experiment.settings_with(changes | {"seed": seed})

    def perform() -> list[Row]:
        full = _reference(experiment, seed)
        if _share(value):
            return _tuned(experiment, settings, full)
        limited = replace(full.tokenizer, settings=settings.tokens)
        return experiment.score(replace(full, tokenizer=limited), experiment.tested)

    yield Run("limited set", value, seed, perform)
    yield Run(
        "all variables",
        "100",
        seed,
        lambda: experiment.score(_reference(experiment, seed), experiment.tested),
    )


def _windows(experiment: Experiment, value: str, seed: int) -> Iterator[Run]:
    labels = experiment.labels_at(_number(value))
    name = f"tuned at {experiment.labels.question.hours} h"
    yield Run(
        name,
        value,
        seed,
        lambda: experiment.score(_reference(experiment, seed), experiment.tested, labels),
    )


def _long_stays(experiment: Experiment, value: str, seed: int) -> Iterator[Run]:
    settings = experiment.settings_with({"seed": seed, "tokens.long_stays": value})
    yield Run(
        experiment.start_name, value, seed, partial(_tuned, experiment, settings, experiment.start)
    )


def _ablations(experiment: Experiment, value: str, seed: int) -> Iterator[Run]:
    without = [] if value == "none" else [value]
    settings = experiment.settings_with({"seed": seed, "tokens.without": without})
    if value not in ("none", *(attributes := ARCHITECTURES[settings.tokens.form].attributes)):
        raise InputError(
            f"The {settings.preset} preset has no {value} embedding. Use a model of the paper "
            f"preset, or --values none,{','.join(attributes)}."
        )
    yield Run(
        experiment.start_name, value, seed, partial(_tuned, experiment, settings, experiment.start)
    )


def _masking(experiment: Experiment, value: str, seed: int) -> Iterator[Run]:
    shares = [_share(percent) for percent in value.split("/")]
    if len(shares) != len(MASKED):
        raise InputError(
            f"Write a masking ratio as four percentages, as 30/30/30/5, not {value!r}."
        )
    ratios = {f"pretrain.mask_{kind}": share for kind, share in zip(MASKED, shares, strict=True)}
    settings = experiment.settings_with(ratios | {"seed": seed})
    if ARCHITECTURES[settings.tokens.form].pretraining is not MaskedEvents:
        raise InputError(f"The {settings.preset} preset masks no events. Use --preset paper.")

    def perform() -> list[Row]:
        name = f"pretrained-{value.replace('/', '-')}-{seed}"
        model = experiment.kept(
            name,
            lambda: pretrain([experiment.data], settings, experiment.start, experiment.output.work),
        )
        last = model.log[-1]
        table_3 = {key: last[key] for key in last if key.startswith(("precision_", "value_"))}
        return [row | table_3 for row in _tuned(experiment, settings, model)]

    yield Run("pretrained", value, seed, perform)


def _tsne(experiment: Experiment, value: str, seed: int) -> Iterator[Run]:
    if value not in ("before", "after"):
        raise InputError(f"The stages are before and after, not {value!r}.")
    # Training at no rate leaves random weights, with a vocabulary for this data.
    frozen = {"finetune.epochs": 1, "finetune.head_learning_rate": 0}

    def perform() -> list[Row]:
        if value == "after":
            return mapped(experiment, _reference(experiment, seed))
        return mapped(
            experiment,
            experiment.start or experiment.finetune(experiment.settings_with(frozen), None),
        )

    yield Run(experiment.start_name, value, seed, perform)


def _tuned(experiment: Experiment, settings: Settings, start: TrainedModel | None) -> list[Row]:
    return experiment.score(experiment.finetune(settings, start), experiment.tested)


def _reference(experiment: Experiment, seed: int) -> TrainedModel:
    """The model that the user's settings give, unchanged by the study."""
    settings = experiment.settings_with({"seed": seed})
    return experiment.kept(
        f"fine-tuned-{seed}", lambda: experiment.finetune(settings, experiment.start)
    )


def _number(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        raise InputError(f"This study's --values must be numbers, not {value!r}.") from None


def _share(percent: str) -> float:
    if not 0 <= (number := _number(percent.removesuffix("%"))) <= 100:
        raise InputError(f"A percentage must be from 0 to 100, not {percent!r}.")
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
