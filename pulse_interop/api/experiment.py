"""The paper's studies, on any input."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from pulse_interop.api.inputs import as_dataset
from pulse_interop.api.labels import label_table
from pulse_interop.api.predict import Model
from pulse_interop.api.train import SCRATCH, finetuning_plan, wanted_tasks
from pulse_interop.schemas.errors import InputError
from pulse_interop.training.experiments.bench import Bench
from pulse_interop.training.experiments.runner import conduct
from pulse_interop.training.experiments.studies import STUDIES
from pulse_interop.training.settings import Settings, read_settings


def experiment(
    name: str,
    data: Any,
    out: str | Path,
    *,
    values: str | Iterable[object] | None = None,
    seeds: int = 3,
    start: Model | str | Path | None = None,
    preset: str | None = None,
    tasks: Any = None,
    hours: float | None = None,
    labels: Any = None,
    cohort: Any = None,
    splits: Any = None,
    all_stays: bool = False,
    epochs: int | None = None,
    device: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run a study, write its tables and plot into `out`, and return its summary.

    `values` replaces the study's own folds, percentages, hours and so on. The training options are
    those of `finetune`. Called again, it does only the runs that `out` lacks.
    """
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. The studies are: {', '.join(STUDIES)}.")
    if seeds < 1:
        raise InputError(f"`seeds` must be 1 or more, not {seeds}.")
    study = STUDIES[name]
    listed = values or study.values
    texts = [str(one).strip() for one in (listed.split(",") if isinstance(listed, str) else listed)]
    flags = {"finetune.epochs": epochs, "device": device}
    if not (start or preset or "preset" in {**(settings or {}), **read_settings(config)}):
        preset = study.preset
    earlier, _ = finetuning_plan(start, preset, config, settings, flags)

    def settings_with(changes: Mapping[str, Any]) -> Settings:
        loaded = Model(earlier) if earlier else SCRATCH
        return finetuning_plan(loaded, preset, config, settings, {**flags, **changes})[1]

    wanted = wanted_tasks(tasks, labels)
    with as_dataset(data, source, mapping, options) as dataset:
        bench = Bench(
            study=name,
            dataset=dataset,
            labels=label_table(dataset, wanted, hours, labels, cohort=cohort),
            labels_at=lambda hour: label_table(dataset, wanted, hour, labels, cohort=cohort),
            settings_with=settings_with,
            start=earlier,
            splits=splits,
            all_stays=all_stays,
            out=Path(out).expanduser(),
        )
        return conduct(bench, texts, seeds, overwrite=overwrite)
