"""The `evaluate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulse_interop.cli import options

if TYPE_CHECKING:
    from pulse_interop.evaluation.evaluation import TaskEvaluation


def evaluate(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A folder, a Hugging Face id, or pulse-open.")
    ],
    data: options.Input,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For metrics.json and report.html.")],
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
        bool, typer.Option("--baseline", help="Compare with LightGBM on the same split.")
    ] = False,
    device: options.Device = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model on the stays that it was not trained on."""
    from pulse_interop.api import evaluate as api
    from pulse_interop.cli.printing import console

    result = api.evaluate(**options.keywords(context))
    for name, task in result.tasks.items():
        counts = f"{task.scores.stays:,} stays, {task.scores.outcomes:,} outcomes"
        console.print(f"\n{name} at {result.when}: {counts}", style="bold")
        _print_scores(task)
    if any(any(task.scores.intervals.values()) for task in result.tasks.values()):
        console.print("\nIntervals are 95%, by patient.")
    console.print(f"\nWrote metrics.json and report.html in {out}")


def _print_scores(task: "TaskEvaluation") -> None:
    from pulse_interop.cli.printing import print_table
    from pulse_interop.reports.evaluation import METRIC_TITLES

    compared = {"Model": task.scores, "LightGBM": task.baseline, "Difference": task.difference}
    columns = {title: scores for title, scores in compared.items() if scores}
    # Three columns fit a terminal only with each interval under its value.
    gap = "\n(" if task.baseline else " ("
    rows = (
        [title, *(scores.text(metric).replace(" (", gap) for scores in columns.values())]
        for metric, title in METRIC_TITLES.items()
        if metric in task.scores.values
    )
    print_table(["", *columns], rows)
