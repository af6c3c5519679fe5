"""Pretraining and fine-tuning on any input."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Final, TypeAlias

import pyarrow as pa

from pulse_interop.api.inputs import Input
from pulse_interop.api.labels import labels_of, recognised
from pulse_interop.api.predict import Model
from pulse_interop.api.questions import TasksLike, parse_hours, parse_label_file, parse_question
from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.processes import Processes
from pulse_interop.model.trained import BUNDLED, TrainedModel, load_trained
from pulse_interop.outputs import Output
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.cohorts import CohortLike
from pulse_interop.tasks.hours import USUAL_HOURS, Hours, HoursLike
from pulse_interop.tasks.label_files import LabelFile
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.splits import PARTS, Split, SplitDataset, SplitLike, as_split
from pulse_interop.tasks.stay_files import TableLike
from pulse_interop.training import finetuning, pretraining
from pulse_interop.training.settings import Settings, load_settings, read_settings

logger = logging.getLogger(__name__)

ModelLike: TypeAlias = Model | str | Path

SCRATCH: Final = "scratch"
DEFAULT_TASK: Final = "mortality_hospital"


def pretrain(
    data: object,
    out: str | Path | None = None,
    *,
    start: ModelLike = SCRATCH,
    preset: str | None = None,
    splits: "SplitLike | Sequence[SplitLike] | None" = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> Model:
    """Pretrain on a dataset or a list of them, with no labels. Test stays are never read.

    `splits` is for the first dataset, and the others are split by patient; or give a list, with
    one for each. `config` is a TOML file of settings, and `settings` lays single ones over it.
    """
    earlier = _start(start)
    flags = {"pretrain.epochs": epochs, "seed": seed, "device": device}
    plan = load_settings(preset, config, overrides(settings, flags), earlier)
    given = Input(data, source, mapping, options)
    inputs = _with_splits(given, splits, plan)

    def train(work: Path | None) -> TrainedModel:
        with ExitStack() as stack:
            datasets = [
                _split(stack.enter_context(one.opened(earlier)), split) for one, split in inputs
            ]
            return pretraining.pretrain(datasets, plan, earlier, work)

    return _saved(train, out, overwrite, plan, [*given.locations, start, splits, config])


def finetune(
    data: object,
    out: str | Path | None = None,
    *,
    start: ModelLike | None = None,
    preset: str | None = None,
    tasks: TasksLike | None = None,
    hours: HoursLike | None = None,
    labels: "TableLike | None" = None,
    cohort: CohortLike | None = None,
    splits: "SplitLike | Sequence[SplitLike] | None" = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> Model:
    """Fine-tune `start` on a dataset or a list of them, and calibrate it. No test stay is read.

    `start` is `pulse-open`, unless another preset than its own is named; "scratch" is a new model.
    `tasks` is hospital mortality, or every task in `labels`; "all" is all that the data supports.
    `hours` is every hour, or those in `labels`, and 24 for a preset that trains at one.
    """
    flags = {"finetune.epochs": epochs, "seed": seed, "device": device}
    earlier, plan = finetuning_plan(start, preset, config, overrides(settings, flags))
    asked = training_question(plan, tasks, hours, cohort, labels)
    given = Input(data, source, mapping, options)
    inputs = _with_splits(given, splits, plan)
    if labels is not None and len(inputs) > 1:
        raise InputError("A table of labels is for one dataset, since two may share a stay's id.")

    def train(work: Path | None) -> TrainedModel:
        with ExitStack() as stack:
            labelled = []
            for one, split in inputs:
                dataset = stack.enter_context(one.opened(earlier))
                found = recognised(dataset, labels_of(dataset, asked))
                labelled.append((_split(dataset, split, found.stay_ids), found))
            origin = earlier.name if earlier else f"a new {plan.preset} model"
            logger.info(f"Starting from {origin}.")
            return finetuning.finetune(labelled, plan, earlier, work)

    files = [*given.locations, start, tasks, labels, splits, config]
    return _saved(train, out, overwrite, plan, files)


def finetuning_plan(
    start: ModelLike | None,
    preset: str | None,
    config: str | Path | None,
    changes: Mapping[str, object],
) -> tuple[TrainedModel | None, Settings]:
    """Return the model to start from, and the settings."""
    named = preset or changes.get("preset") or read_settings(config).get("preset", "default")
    earlier = _start(start or (BUNDLED if named == "default" else SCRATCH))
    return earlier, load_settings(preset, config, changes, earlier)


def training_question(
    plan: Settings,
    tasks: TasksLike | None,
    hours: HoursLike | None,
    cohort: CohortLike | None,
    labels: "TableLike | None",
) -> Question | LabelFile:
    asked, earliest = parse_hours(hours), plan.finetune.earliest_hour
    if labels is not None:
        file = parse_label_file(labels, tasks, asked, cohort)
        return file.from_hour(earliest) if earliest else file
    if earliest:
        asked = Hours.between(earliest, asked or USUAL_HOURS)
    usual = ARCHITECTURES[plan.tokens.form].hours
    return parse_question(tasks or DEFAULT_TASK, asked or usual, cohort)


def overrides(
    settings: Mapping[str, object] | None, flags: Mapping[str, object]
) -> dict[str, object]:
    """Lay the flags that were given over the settings."""
    return {**(settings or {}), **{key: flag for key, flag in flags.items() if flag is not None}}


def _start(start: ModelLike) -> TrainedModel | None:
    if isinstance(start, Model):
        return start.trained
    return None if start == SCRATCH else load_trained(start, "cpu")


def _with_splits(
    given: Input, splits: "SplitLike | Sequence[SplitLike] | None", plan: Settings
) -> list[tuple[Input, Split]]:
    several = given.data if isinstance(given.data, list | tuple) else [given.data]
    # With a source, a list may also be one input, such as FHIR resources.
    if given.source and not all(isinstance(one, str | Path) for one in several):
        several = [given.data]
    inputs = [replace(given, data=one) for one in several]
    rules = list(splits) if isinstance(splits, list | tuple) else [splits]
    if not 0 < len(inputs) >= len(rules):
        raise InputError(f"There are {len(rules)} splits for {len(inputs)} datasets.")
    rules += [None] * (len(inputs) - len(rules))
    return [(one, as_split(rule, plan.split_seed)) for one, rule in zip(inputs, rules, strict=True)]


def _split(dataset: Dataset, split: Split, among: pa.Array | None = None) -> SplitDataset:
    data = SplitDataset.of(dataset, split)
    train, validation, test = (data.stays(part, among).num_rows for part in PARTS)
    others = len(dataset.stay_table if among is None else among) - train - validation - test
    logger.info(
        f"Stays: {train:,} to train on, {validation:,} to validate, {test:,} held out"
        + (f", and {others:,} that the split puts in no part." if others else ".")
    )
    return data


def _saved(
    train: Callable[[Path | None], TrainedModel],
    out: str | Path | None,
    overwrite: bool,
    plan: Settings,
    inputs: Iterable[object],
) -> Model:
    """Train in the output's work folder, from which a run that was broken off goes on."""
    processes = Processes(plan.device)
    if out is None:
        return Model(train(None))
    output = Output(out, written.MODEL, overwrite, inputs)
    with output.claimed() if processes.is_main else nullcontext():
        processes.wait()
        trained = train(output.work)
        if processes.is_main:
            trained.write(output.draft)
            output.publish()
        processes.wait()
    return Model(replace(trained, name=output.path.name))
