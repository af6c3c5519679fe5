"""See what a dataset holds, and what is wrong with it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pulse_interop.api.inputs import as_dataset
from pulse_interop.reports.draft import write_draft
from pulse_interop.reports.inspection import Inspection, inspect_dataset
from pulse_interop.reports.pages import is_report
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.output import replacing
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
    page = None if out is None else _checked(Path(out).expanduser())
    with as_dataset(data, source, mapping, options) as dataset:
        inspection = inspect_dataset(dataset, label(dataset, tasks, hours, cohort=cohort), hours)
    if page is None:
        return inspection
    with replacing(page) as partial:
        partial.write_text(inspection.html(), encoding="utf-8")
    draft_file = write_draft(inspection.draft, page) if inspection.unmapped else None
    return replace(inspection, draft_file=draft_file)


def _checked(page: Path) -> Path:
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {page}: its name must end in .html.")
    if page.is_file() and not is_report(page):
        raise InputError(f"{page} exists and is not an earlier report. Name another with --out.")
    return page
