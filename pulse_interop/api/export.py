"""A dataset in the layouts that other tools read."""

import logging
from pathlib import Path

from pulse_interop.api.inputs import Input
from pulse_interop.api.labels import labels_of
from pulse_interop.api.questions import TasksLike, parse_question
from pulse_interop.exports.meds import write_meds
from pulse_interop.exports.yaib import write_yaib
from pulse_interop.outputs import Output
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.cohorts import CohortLike
from pulse_interop.tasks.hours import USUAL_HOUR, HoursLike
from pulse_interop.tasks.labelling import label
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.splits import SplitDataset, SplitLike, as_split

log = logging.getLogger(__name__)


def export(
    data: object,
    to: str,
    out: str | Path,
    *,
    tasks: TasksLike | None = None,
    hours: HoursLike = USUAL_HOUR,
    cohort: CohortLike | None = None,
    splits: "SplitLike | None" = None,
    seed: int = 0,
    like_yaib: bool = False,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> Path:
    """Write the folder `out` for "meds" or "yaib", and return it.

    MEDS gets every event, the `splits`, and each task's labels. YAIB gets one task, by default ICU
    death in its own cohort; `like_yaib` copies its timing, which lets in what was not yet known.
    """
    to = to.lower()
    if to not in ("meds", "yaib"):
        raise InputError(f"Cannot export to {to!r}. Choose meds or yaib.")
    if like_yaib and to == "meds":
        raise InputError("--like-yaib is for --to yaib only.")
    if splits is not None and to == "yaib":
        raise InputError("--splits is for --to meds only: YAIB draws its own.")
    question = parse_question(tasks, hours, cohort or ("yaib" if to == "yaib" else None))
    hour = question.hours.single
    if to == "yaib" and not (hour and hour.is_integer()):
        raise InputError(f"YAIB's tables need one whole hour in --hours, not {question.hours}.")
    given, split = Input(data, source, mapping, options), as_split(splits, seed)
    with (
        Output(
            out, written.EXPORT, overwrite, [*given.locations, tasks, splits]
        ).claimed() as output,
        given.opened() as dataset,
    ):
        if to == "meds":
            labels = labels_of(dataset, question) if tasks else _any_labels(dataset, question)
            write_meds(dataset, output.draft, SplitDataset.of(dataset, split).parts, labels.table)
        else:
            labels = _yaib_labels(dataset, question if tasks else _of_death(dataset, question))
            table = labels.table.drop_columns("hour")
            write_yaib(dataset, output.draft, table, int(question.hours.first), like_yaib=like_yaib)
        output.publish()
    return Path(out).expanduser()


def _any_labels(dataset: Dataset, question: Question) -> Labels:
    """Events are worth exporting even where no task can be labelled."""
    labels = label(dataset, question)
    log.info(
        f"{len(labels.targets)} tasks labelled, for a cohort of {len(labels.stay_ids):,} stays."
    )
    return labels


def _of_death(dataset: Dataset, question: Question) -> Question:
    in_icu = "died_in_icu" in dataset.manifest.outcomes
    return question.only(["mortality_icu" if in_icu else "mortality_hospital"])


def _yaib_labels(dataset: Dataset, question: Question) -> Labels:
    labels = labels_of(dataset, question)
    first, *others = labels.targets
    if others or first.kind in ("multilabel", "regression"):
        raise InputError("YAIB's outcome table holds one class a stay. Name one such task.")
    log.info(f"The label is {first.name}, known for {len(labels.table.drop_null()):,} stays.")
    return labels
