"""Pretraining and fine-tuning on any input."""

import logging
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import pyarrow as pa

from pulse_interop.api.inputs import as_dataset
from pulse_interop.api.labels import label_table
from pulse_interop.api.predict import Model
from pulse_interop.model.trained import BUNDLED, TrainedModel, check_replaceable, load_trained
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.label_files import label_hours
from pulse_interop.tasks.splits import split
from pulse_interop.training import finetuning, pretraining
from pulse_interop.training.corpus import Part
from pulse_interop.training.processes import Processes
from pulse_interop.training.settings import Settings, load_settings, read_settings

logger = logging.getLogger(__name__)

SCRATCH: Final = "scratch"
DEFAULT_TASK: Final = "mortality_hospital"


def pretrain(
    data: Any,
    out: str | Path | None = None,
    *,
    start: Model | str | Path = SCRATCH,
    preset: str | None = None,
    splits: Any = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: Any,
) -> Model:
    """Pretrain on a dataset or a list of them, with no labels. Test stays are never read.

    `splits` is for the first dataset, and the others are split by patient; or give a list, with
    one for each. `config` is a TOML file of settings, and `settings` lays single ones over it.
    """
    earlier = _start(start)
    flags = {"pretrain.epochs": epochs, "seed": seed, "device": device}
    plan = load_settings(preset, config, _overrides(settings, flags), earlier)
    inputs = list(data) if isinstance(data, list | tuple) and source is None else [data]
    rules = list(splits) if isinstance(splits, list | tuple) else [splits]
    if not 0 < len(inputs) >= len(rules):
        raise InputError(f"There are {len(rules)} splits for {len(inputs)} datasets.")
    rules += [None] * (len(inputs) - len(rules))

    def train(work: Path | None) -> TrainedModel:
        with ExitStack() as stack:
            parts = [
                _part(stack.enter_context(as_dataset(one, source, mapping, options)), rule, plan)
                for one, rule in zip(inputs, rules, strict=True)
            ]
            return pretraining.pretrain(parts, plan, earlier, work)

    return _saved(train, out, overwrite, plan)


def finetune(
    data: Any,
    out: str | Path | None = None,
    *,
    start: Model | str | Path | None = None,
    preset: str | None = None,
    tasks: Any = None,
    hours: float | None = None,
    labels: Any = None,
    cohort: Any = None,
    splits: Any = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: Any,
) -> Model:
    """Fine-tune `start` for `tasks` at `hours`, and calibrate it. Test stays are never read.

    `start` is `pulse-open`, unless another preset than its own is named; "scratch" is a new model.
    `tasks` is hospital mortality, or every task in `labels`; "all" is all that the data supports.
    """
    flags = {"finetune.epochs": epochs, "seed": seed, "device": device}
    earlier, plan = finetuning_plan(start, preset, config, settings, flags)

    def train(work: Path | None) -> TrainedModel:
        with as_dataset(data, source, mapping, options) as dataset:
            wanted = wanted_tasks(tasks, labels)
            table = label_table(dataset, wanted, hours, labels, cohort=cohort)
            part = _part(dataset, splits, plan, table["stay_id"])
            logger.info(
                f"Starting from {earlier.name if earlier else f'a new {plan.preset} model'}."
            )
            return finetuning.finetune(part, table, label_hours(table), plan, earlier, work)

    return _saved(train, out, overwrite, plan)


def finetuning_plan(
    start: Model | str | Path | None,
    preset: str | None,
    config: str | Path | None,
    settings: Mapping[str, Any] | None,
    flags: dict[str, Any],
) -> tuple[TrainedModel | None, Settings]:
    """Return the model to start from, and the settings. A flag of None was not given."""
    overrides = _overrides(settings, flags)
    named = preset or overrides.get("preset") or read_settings(config).get("preset", "default")
    earlier = _start(start or (BUNDLED if named == "default" else SCRATCH))
    return earlier, load_settings(preset, config, overrides, earlier)


def wanted_tasks(tasks: Any, labels: Any) -> Any:
    """Return `tasks` as `label_table` takes them, where None is every task."""
    if tasks is None and labels is None:
        return DEFAULT_TASK
    return None if tasks == "all" else tasks


def _start(start: Model | str | Path) -> TrainedModel | None:
    if isinstance(start, Model):
        return start.trained
    return None if start == SCRATCH else load_trained(start, "cpu")


def _overrides(settings: Mapping[str, Any] | None, flags: dict[str, Any]) -> dict[str, Any]:
    return {**(settings or {}), **{key: flag for key, flag in flags.items() if flag is not None}}


def _part(
    dataset: Dataset, splits: Any, plan: Settings, among: pa.ChunkedArray | None = None
) -> Part:
    part = Part(dataset, split(dataset.stay_table, splits, plan.split_seed))
    train, validation, test = (
        part.stays(name, among).num_rows for name in ("train", "validation", "test")
    )
    others = len(dataset.stay_table if among is None else among) - train - validation - test
    logger.info(
        f"Stays: {train:,} to train on, {validation:,} to validate, {test:,} held out"
        + (f", and {others:,} that the split puts in no part." if others else ".")
    )
    return part


def _saved(
    train: Callable[[Path | None], TrainedModel],
    out: str | Path | None,
    overwrite: bool,
    plan: Settings,
) -> Model:
    """Train with a folder beside `out` to resume from, which goes once the model is saved."""
    processes = Processes(plan.device)
    if out is None:
        return Model(train(None))
    folder = Path(out).expanduser()
    check_replaceable(folder, overwrite)
    work = folder.resolve().with_name(f".{folder.resolve().name}.partial")
    try:
        work.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from error
    try:
        trained = train(work)
        if processes.is_main:
            trained.save(folder, overwrite=overwrite)
    except BaseException:
        if not any(work.glob("checkpoint-*")):
            shutil.rmtree(work, ignore_errors=True)
        raise
    processes.wait()
    shutil.rmtree(work, ignore_errors=True)
    return Model(replace(trained, name=folder.name))
