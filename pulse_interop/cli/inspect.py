"""`pulse-interop inspect`."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulse_interop.cli import options

if TYPE_CHECKING:
    from pulse_interop.reports.dataset import DatasetReport
    from pulse_interop.reports.drift import DriftReport

_STYLES = {"alarm": "bold red", "warning": "bold yellow", "note": "bold"}


def inspect(
    context: typer.Context,
    data: options.Input,
    out: Annotated[
        Path, typer.Option(metavar="HTML", help="The page. The draft mapping goes beside it.")
    ] = Path("report.html"),
    tasks: Annotated[str | None, typer.Option(metavar="A,B", help="Default: all.")] = None,
    hours: Annotated[float, typer.Option(help="The hour of prediction.")] = 24,
    cohort: Annotated[str | None, typer.Option(help="As for `labels`.")] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Set the data beside what this model was trained on."),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="14d", help="With --against: by week, for a span or from a date."),
    ] = None,
    source: options.Source = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
) -> None:
    """Check a dataset: wrong units, unmapped codes, dropped rows, cohort and tasks."""
    import pulse_interop as pi
    from pulse_interop.reports.dataset import DatasetReport

    report = pi.inspect(data, **options.keywords(context, "data"))
    if isinstance(report, DatasetReport):
        _print(report, out)
    else:
        _print_drift(report, out)


def _print_drift(drift: DriftReport, page: Path) -> None:
    from pulse_interop.cli.printing import console, print_table
    from pulse_interop.inspection.suppression import counted

    for finding in drift.findings or ["No drift was found in the periods that have 10 patients."]:
        console.print("".join(filter(str.isprintable, finding)))
    console.print()
    rows = (
        (task, period, counted(stays), f"{risk:.1%}", f"{ratio:.2f}")
        for task, period, stays, risk, ratio, _ in drift.risks.itertuples(index=False)
    )
    headers = "task", "admitted", "stays", f"risk at hour {drift.hour:g}", "observed/expected"
    print_table(
        headers, (["–" if cell.startswith("nan") else cell for cell in row] for row in rows)
    )
    console.print(f"\nWrote {page}", soft_wrap=True)


def _print(inspection: DatasetReport, page: Path) -> None:
    from pulse_interop.cli.printing import console, print_table
    from pulse_interop.inspection.suppression import counted

    for found in inspection.findings:
        console.print(f"\n{found.level.capitalize()}: {found.title}", style=_STYLES[found.level])
        lines = [*textwrap.wrap(found.detail, console.width - 2), found.mapping_row]
        for line in filter(None, lines):
            # A label could hold a terminal's control codes.
            console.print("  " + "".join(filter(str.isprintable, line)), soft_wrap=True)
    counts, cohort = inspection.manifest.counts, inspection.cohort
    present = sum(bool(summary.kept.events) for summary in inspection.variables)
    console.print(
        f"\n{counted(counts['stays'])} stays, {counted(counts['events'])} events, "
        f"{present} of {len(inspection.variables)} variables. "
        f"The cohort at hour {inspection.hours:g} has {cohort.written(cohort.kept)} stays.\n"
    )
    if inspection.tasks:
        rows = (
            (task.task, cohort.written(task.labelled), task.summary()) for task in inspection.tasks
        )
        print_table(("task", "labelled", "prevalence"), rows)
    if inspection.unavailable:
        console.print(f"\nUnavailable: {', '.join(inspection.unavailable)}.")
    console.print(f"\nWrote {page}", soft_wrap=True)
    if inspection.draft_file:
        console.print(f"Draft mapping: {inspection.draft_file}", soft_wrap=True)
        console.print("Fill in its `variable` column, then convert again with --mapping.")
        console.print("Unlike the page, it lists codes that few patients have: do not share it.")
