"""`pulse-interop inspect`."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulse_interop.cli import options

if TYPE_CHECKING:
    from pulse_interop.reports.dataset import DatasetReport

_STYLES = {"alarm": "bold red", "warning": "bold yellow", "note": "bold"}


def inspect(
    data: options.Input,
    out: Annotated[
        Path, typer.Option(metavar="HTML", help="The page. The draft mapping goes beside it.")
    ] = Path("report.html"),
    tasks: Annotated[str | None, typer.Option(metavar="A,B", help="Default: all.")] = None,
    hours: Annotated[float, typer.Option(help="The hour of prediction.")] = 24,
    cohort: Annotated[str | None, typer.Option(help="As for `labels`.")] = None,
    source: options.Source = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
) -> None:
    """Check a dataset: wrong units, unmapped codes, dropped rows, cohort and tasks."""
    import pulse_interop as pi

    inspection = pi.inspect(
        data,
        out,
        tasks=tasks,
        hours=hours,
        cohort=cohort,
        source=source,
        mapping=mapping,
        **options.adapter_options(pairs),
    )
    _print(inspection, out)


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
