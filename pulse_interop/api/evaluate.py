"""Judge a model on any input."""

import json
from pathlib import Path

from pulse_interop.api.inputs import Input
from pulse_interop.api.labels import labels_of, recognised
from pulse_interop.api.outputs import writing
from pulse_interop.api.predict import Model
from pulse_interop.api.questions import (
    TasksLike,
    model_question,
    parse_hours,
    parse_label_file,
    require_same_tasks,
)
from pulse_interop.evaluation import evaluation
from pulse_interop.evaluation.evaluation import Evaluation
from pulse_interop.evaluation.provenance import split_seed
from pulse_interop.model.trained import load_trained
from pulse_interop.reports.evaluation import evaluation_page
from pulse_interop.schemas import written
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.cohorts import CohortLike
from pulse_interop.tasks.hours import USUAL_HOUR, Hours, HoursLike
from pulse_interop.tasks.label_files import LabelFile
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.splits import SplitLike, as_split
from pulse_interop.tasks.stay_files import TableLike


def evaluate(
    model: Model | str | Path,
    data: object,
    out: str | Path | None = None,
    *,
    tasks: TasksLike | None = None,
    hours: HoursLike | None = None,
    labels: "TableLike | None" = None,
    cohort: CohortLike | None = None,
    splits: "SplitLike | None" = None,
    all_stays: bool = False,
    baseline: bool = False,
    device: str | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> Evaluation:
    """Score the model on the stays that it was not trained on; with `splits`, on its test part.

    By default the tasks, their definitions and the cohort are the model's own, and `hours` is 24
    or the nearest that it was trained for. `baseline` fits LightGBM on the training part, and
    scores both on the test part. `out` is a folder for `metrics.json` and `report.html`.
    """
    trained = model.trained if isinstance(model, Model) else load_trained(model, device)
    if (saved := trained.question) is None:
        raise InputError(f"{trained.name} was only pretrained, and gives no risks. Fine-tune it.")
    asked: Question | LabelFile
    if labels is None:
        when = parse_hours(hours) or Hours.parse(saved.hours.nearest(USUAL_HOUR))
        asked = model_question(saved, [one.name for one in trained.targets], tasks, when, cohort)
    else:
        asked = parse_label_file(labels, tasks, hours, cohort)
    split = None if splits is None else as_split(splits, split_seed(trained))
    given = Input(data, source, mapping, options)

    inputs = [*given.locations, model, tasks, labels, splits]
    with writing(out, written.EVALUATION, overwrite, inputs) as folder:
        with given.opened(trained) as dataset:
            found = recognised(dataset, labels_of(dataset, asked))
            require_same_tasks(saved, found.question)
            result = evaluation.evaluate(
                trained, dataset, found, split, all_stays=all_stays, baseline=baseline
            )
        if folder:
            figures = json.dumps(result.to_json(), indent=2, allow_nan=False) + "\n"
            (folder / "metrics.json").write_text(figures, encoding="utf-8")
            (folder / "report.html").write_text(evaluation_page(result), encoding="utf-8")
    return result
