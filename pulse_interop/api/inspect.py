"""See what a dataset holds, and what is wrong with it."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pulse_interop.api.inputs import Input
from pulse_interop.api.questions import TasksLike, parse_question
from pulse_interop.inspection.dataset import inspect_dataset
from pulse_interop.inspection.draft import write_draft
from pulse_interop.outputs import Output
from pulse_interop.reports.dataset import DatasetReport
from pulse_interop.schemas import written
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.cohorts import CohortLike
from pulse_interop.tasks.hours import USUAL_HOUR
from pulse_interop.tasks.labelling import label

if TYPE_CHECKING:
    from pulse_interop.api.predict import Model
    from pulse_interop.reports.drift import DriftReport


def inspect(
    data: object,
    out: str | Path | None = None,
    *,
    tasks: TasksLike | None = None,
    hours: float = USUAL_HOUR,
    cohort: CohortLike | None = None,
    against: "Model | str | Path | None" = None,
    since: str | None = None,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> "DatasetReport | DriftReport":
    """Check a dataset's units, coverage, cohort and tasks, and suggest a mapping for its codes.

    With `out`, write the page there, and beside it a draft mapping of any unmapped codes.

    With a model in `against`, set the data beside what that model was trained on instead: by week,
    if `since` is a span such as "14d" or a date.
    """
    question, given = parse_question(tasks, hours, cohort), Input(data, source, mapping, options)
    if not question.hours.single:
        raise InputError("The report shows the cohort at one hour. Name it with --hours.")
    if against is not None:
        if tasks or cohort:
            raise InputError(
                "--against shows the model's tasks in all stays. Leave out --tasks and --cohort."
            )
        # Imported here, since it loads torch.
        from pulse_interop.api.drift import inspect_drift

        return inspect_drift(given, against, since, hours, out)
    if since is not None:
        raise InputError("--since is for a comparison with a model. Name one with --against.")
    # A page is cheap to make again, so an earlier one is replaced without being asked.
    inputs = [*given.locations, tasks]
    page = None if out is None else Output(out, written.REPORT, overwrite=True, inputs=inputs)
    with page.claimed() if page else nullcontext():
        with given.opened() as dataset:
            labels = label(dataset, question)
            report = DatasetReport(**vars(inspect_dataset(dataset, labels, hours)))
        if page is None:
            return report
        page.draft.write_text(report.html(), encoding="utf-8")
        draft_file = write_draft(report.draft, page) if report.unmapped else None
        page.publish()
    return replace(report, draft_file=draft_file)
