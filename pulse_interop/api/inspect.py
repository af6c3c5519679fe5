"""See what a dataset holds, and what is wrong with it."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from pulse_interop.api.inputs import as_dataset
from pulse_interop.outputs import Output
from pulse_interop.reports.draft import write_draft
from pulse_interop.reports.inspection import Inspection, inspect_dataset
from pulse_interop.schemas import written
from pulse_interop.tasks.label_files import DEFAULT_HOURS
from pulse_interop.tasks.labelling import label


def inspect(
    data: Any,
    out: str | Path | None = None,
    *,
    tasks: Any = None,
    hours: float = DEFAULT_HOURS,
    cohort: Any = None,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: Any,
) -> Inspection:
    """Check a dataset's units, coverage, cohort and tasks, and suggest a mapping for its codes.

    With `out`, write the page there, and beside it a draft mapping of any unmapped codes.
    """
    # A page is cheap to make again, so an earlier one is replaced without being asked.
    inputs = [data, tasks, mapping, *options.values()]
    page = None if out is None else Output(out, written.REPORT, overwrite=True, inputs=inputs)
    with page.claimed() if page else nullcontext():
        with as_dataset(data, source, mapping, options) as dataset:
            labels = label(dataset, tasks, hours, cohort=cohort)
            inspection = inspect_dataset(dataset, labels, hours)
        if page is None:
            return inspection
        page.draft.write_text(inspection.html(), encoding="utf-8")
        draft_file = write_draft(inspection.draft, page) if inspection.unmapped else None
        page.publish()
    return replace(inspection, draft_file=draft_file)
