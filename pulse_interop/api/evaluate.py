"""Judge a model on any input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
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
from pulse_interop.evaluation.provenance import split_seed
from pulse_interop.evaluation.results import Evaluation
from pulse_interop.evaluation.thresholds import USUAL_SILENCE, USUAL_THRESHOLDS
from pulse_interop.model.trained import TrainedModel, load_trained
from pulse_interop.reports.evaluation import write_evaluation
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.lists import listed
from pulse_interop.tables.writing import write_table
from pulse_interop.tasks.cohorts import CohortLike
from pulse_interop.tasks.hours import USUAL_HOUR, Floats, Hours, HoursLike
from pulse_interop.tasks.label_files import LabelFile
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.splits import SplitLike, as_split
from pulse_interop.tasks.stay_files import StayFile, TableLike
from pulse_interop.tasks.times import MAX_HOURS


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
    compare: "TableLike | list[TableLike] | None" = None,
    by: "TableLike | None" = None,
    threshold: float | str | Iterable[float | str] | None = None,
    silence: float = USUAL_SILENCE,
    predictions: str | Path | None = None,
    device: str | None = None,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> Evaluation:
    """Score the model on the stays that it was not trained on; with `splits`, on its test part.

    By default the tasks, their definitions and the cohort are the model's own, and `hours` is 24
    or the nearest that it was trained for. `out` is a folder for the figures and the page.

    `baseline` trains LightGBM to compare with, and `compare` is "sofa", a table of other scores, or
    a list of those. `by` is a table of each stay's subgroups. `threshold` is one or more risks to
    act on, and `silence` the hours after an alarm without another. `predictions` is a file for each
    stay's risks and labels.
    """
    trained = model.trained if isinstance(model, Model) else load_trained(model, device)
    heads = [task.name for task in trained.targets]
    saved, asked = question_for(trained, heads, tasks, hours, labels, cohort)
    if not 0 <= silence <= MAX_HOURS:
        raise InputError(f"--silence must be from 0 to {MAX_HOURS:,} hours, not {silence:g}.")
    several = compare if isinstance(compare, list | tuple) else [compare]
    compared = [one for one in several if one is not None]
    files = [one for one in compared if not (isinstance(one, str) and one.lower() == "sofa")]
    analysis = evaluation.Analysis(
        split=None if splits is None else as_split(splits, split_seed(trained)),
        all_stays=all_stays,
        baseline=baseline,
        score_files=[StayFile.read(one, "scores") for one in files],
        group_file=None if by is None else StayFile.read(by, "subgroups"),
        thresholds=_thresholds(threshold),
        silence=silence,
        sofa=_sofa if len(files) < len(compared) else None,
        onsets=_onsets,
    )
    given = Input(data, source, mapping, options)

    inputs = [*given.locations, model, tasks, labels, splits, files, by]
    with (
        writing_predictions(predictions, out, overwrite, inputs) as file,
        writing(out, written.EVALUATION, overwrite, inputs) as folder,
    ):
        with given.opened(trained) as dataset:
            found = recognised(dataset, labels_of(dataset, asked))
            require_same_tasks(saved, found.question)
            result = evaluation.evaluate(trained, dataset, found, analysis)
        if folder:
            write_evaluation(result, folder)
        if file:
            write_table(result.predictions, file)
    return result


def question_for(
    model: TrainedModel,
    heads: list[str],
    tasks: TasksLike | None,
    hours: HoursLike | None,
    labels: "TableLike | None",
    cohort: CohortLike | None,
) -> tuple[Question, Question | LabelFile]:
    """Return what the model was trained for, and what is asked of it: by default, its `heads`."""
    if model.question is None and not (model.forecast_variables and (tasks or labels is not None)):
        raise InputError(
            f"{model.name} was only pretrained, and has no task of its own. Fine-tune it"
            + (
                ', or name forecasts in --tasks, as in "map<65 in 8h".'
                if model.forecast_variables
                else "."
            )
        )
    saved = model.question or Question({}, model.hours)
    if labels is not None:
        return saved, parse_label_file(labels, tasks, hours, cohort)
    when = parse_hours(hours) or Hours.parse(saved.hours.nearest(USUAL_HOUR))
    return saved, model_question(saved, heads, tasks, when, cohort)


@contextmanager
def writing_predictions(
    file: str | Path | None, folder: str | Path | None, overwrite: bool, inputs: Iterable[object]
) -> Iterator[Path | None]:
    """As `writing`, for patient data, which is kept out of the `folder` of results."""
    if file and folder and _resolved(file).is_relative_to(_resolved(folder)):
        raise InputError(
            f"{file} would put patient data into {folder}, which is made to be shared. "
            "Give --predictions a file outside it."
        )
    with writing(file, written.PREDICTIONS, overwrite, inputs) as draft:
        yield draft


def _sofa(dataset: Dataset, labels: Labels) -> Floats:
    from pulse_interop.tasks.sofa import total_sofa

    return total_sofa(dataset, labels.stay_rows(dataset.stay_table), labels.hours)


def _onsets(dataset: Dataset, labels: Labels) -> dict[str, Floats]:
    """A user's own labels say nothing of when their events began."""
    if not any(labels.question.tasks.values()):
        return {}
    from pulse_interop.tasks.labelling import onsets

    return onsets(dataset, labels)


def _resolved(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()


def _thresholds(given: float | str | Iterable[float | str] | None) -> list[float]:
    texts = [text for one in listed(() if given is None else given) for text in listed(one)]
    with suppress(ValueError):
        found = {float(text[:-1]) / 100 if text[-1:] == "%" else float(text) for text in texts}
        if all(0 < one < 1 for one in found):
            return sorted(found or USUAL_THRESHOLDS)
    raise InputError(
        f"A threshold is a risk between 0 and 1, as in 0.2, 20% or 0.1,0.2, not {','.join(texts)}."
    )
