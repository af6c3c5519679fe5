"""Judge a model on any input."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pulse_interop.api.inputs import as_dataset
from pulse_interop.api.labels import label_table
from pulse_interop.api.predict import Model
from pulse_interop.model.eligibility import USUAL_HOUR
from pulse_interop.model.trained import load_trained
from pulse_interop.reports.evaluation import evaluation_page
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.output import check_free, replacing
from pulse_interop.training import evaluation
from pulse_interop.training.evaluation import Evaluation


def evaluate(
    model: Model | str | Path,
    data: Any,
    out: str | Path | None = None,
    *,
    tasks: Any = None,
    hours: float | None = None,
    labels: Any = None,
    cohort: Any = None,
    splits: Any = None,
    all_stays: bool = False,
    baseline: bool = False,
    device: str | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Score the model on the stays that it was not trained on; with `splits`, on its test part.

    By default `tasks` are the model's own, and `hours` is 24 or the nearest that it was trained
    for. `baseline` fits LightGBM on the training part, and scores both on the test part. `out` is
    a folder for `metrics.json` and `report.html`.
    """
    folder = None if out is None else Path(out).expanduser()
    if folder:
        check_free(folder, overwrite)
    trained = model.trained if isinstance(model, Model) else load_trained(model, device)
    if not trained.targets:
        raise InputError(f"{trained.name} was only pretrained, and gives no risks. Fine-tune it.")
    if labels is None:
        tasks = tasks or [target.name for target in trained.targets]
        if hours is None:
            hours = float(np.clip(USUAL_HOUR, *(trained.hours or (0, np.inf))))
    with as_dataset(data, source, mapping, options) as dataset:
        table = label_table(dataset, tasks, hours, labels, cohort=cohort)
        result = evaluation.evaluate(
            trained, dataset, table, splits, all_stays=all_stays, baseline=baseline
        )
    if folder:
        figures = json.dumps(result.to_json(), indent=2, allow_nan=False) + "\n"
        for name, text in (("report.html", evaluation_page(result)), ("metrics.json", figures)):
            with replacing(folder / name) as draft:
                draft.write_text(text, encoding="utf-8")
    return result
