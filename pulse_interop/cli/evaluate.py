"""The `evaluate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulse_interop.cli import options

if TYPE_CHECKING:
    from pulse_interop.reports.tables import Table


def evaluate(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A folder, a Hugging Face id, or pulse-open.")
    ],
    data: options.Input,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the page, figures and tables.")],
    source: options.Source = None,
    tasks: Annotated[
        str | None, typer.Option(metavar="A,B", help="Names or TOML files. By default the model's.")
    ] = None,
    hours: Annotated[
        str | None,
        typer.Option(metavar="H", help=f"{options.HOURS} By default 24, or the model's nearest."),
    ] = None,
    labels: options.Labels = None,
    cohort: options.Cohort = None,
    splits: options.Splits = None,
    all_stays: options.AllStays = False,
    baseline: Annotated[
        bool, typer.Option("--baseline", help="Train LightGBM on this data, and compare with it.")
    ] = False,
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="sofa, or a table of stay_id and scores; repeatable."),
    ] = None,
    by: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of stay_id and subgroups.")
    ] = None,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="RISK", help="Risks to act on, as in 0.1,0.2. By default 2% to 50%."),
    ] = None,
    silence: Annotated[
        float, typer.Option(metavar="HOURS", help="After an alarm, raise no other for so long.")
    ] = 6,
    predictions: options.Predictions = None,
    device: options.Device = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model on the stays that it was not trained on."""
    from pulse_interop.api import evaluate as api
    from pulse_interop.cli.printing import console
    from pulse_interop.reports import tables

    result = api.evaluate(**options.keywords(context))
    if result.findings:
        console.print("\nNeeds attention", style="bold red")
        console.print("\n".join(f"- {finding}" for finding in result.findings))
    task, *others = result.tasks.values()
    if others or not task.scores.is_judged:
        console.print(f"\nAt {result.when}", style="bold")
        shown = list(tables.summary(result).values())
    else:
        counts = f"{task.scores.stays:,} stays"
        if task.target.kind == "binary":
            counts += f", {task.scores.outcomes:,} with the outcome"
        console.print(f"\n{task.target.name} at {result.when}: {counts}", style="bold")
        shown = list(tables.metric_tables(task).values())
        shown += [tables.thresholds(task), tables.alarms(task, result.silence)] if threshold else []
    for table in (table for table in shown if table.rows):
        _print(table)
    console.print(f"Brackets hold 95% intervals, by patient. Wrote {out}: open its report.html.")
    if predictions:
        console.print(f"Wrote {predictions}, which holds patient data.")


def _print(table: "Table") -> None:
    from pulse_interop.cli.printing import console, print_table

    # Several columns fit a terminal only with each interval under its value.
    gap = "\n(" if len(table.headers) > 2 and console.width < 30 * len(table.headers) else " ("
    rows = (
        [first, *(cell.replace(" (", gap) for cell in cells)]
        + [""] * (len(table.headers) - len(cells) - 1)
        for first, *cells in table.rows
    )
    if table.title:
        console.print(table.title)
    print_table(table.headers, rows)
    console.print(f"{table.note}\n" if table.note else "")
