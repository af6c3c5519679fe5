"""The `experiment` command."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from pulse_interop.cli import options

STUDIES = (
    "cross-validation, transfer, limited-variables, windows, long-stays, ablations, masking, tsne."
)


def experiment(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help=STUDIES)],
    data: options.Input,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the tables and the plot.")],
    source: options.Source = None,
    values: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The folds, percentages, hours and so on to compare."),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="How often to repeat each run.")] = 3,
    start: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="As for `finetune`.")
    ] = None,
    preset: options.Preset = None,
    tasks: Annotated[str | None, typer.Option(metavar="A,B", help="As for `finetune`.")] = None,
    hours: Annotated[str | None, typer.Option(metavar="H", help="By default 24.")] = None,
    labels: options.Labels = None,
    cohort: options.Cohort = None,
    splits: Annotated[
        str | None,
        typer.Option(metavar="CSV", help=f"{options.SPLITS} Cross-validation takes only site."),
    ] = None,
    all_stays: options.AllStays = False,
    baseline: Annotated[
        bool, typer.Option("--baseline", help="Cross-validation: train LightGBM on each fold too.")
    ] = False,
    predictions: options.Predictions = None,
    epochs: options.Epochs = None,
    device: options.Device = None,
    config: options.Config = None,
    setting: options.Setting = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run one of the paper's studies on your data. Run it again to resume."""
    from pulse_interop.api import experiment as api
    from pulse_interop.cli.printing import console, print_table
    from pulse_interop.evaluation.experiments.plots import metrics_of

    summary = api.experiment(**options.keywords(context))
    varied = summary.columns[2]
    headers = ["Model", varied.replace("_", " ").capitalize(), "Runs"]
    for task, table in summary.groupby("task"):
        console.print(f"\n{task}", style="bold")
        rows = (
            [row["model"], row[varied], row["runs"]]
            + [_spread(row, metric) for metric in metrics_of(table)]
            for row in table.to_dict("records")
        )
        print_table([*headers, *metrics_of(table).values()], rows)
    console.print(f"\nWrote summary.csv, runs.csv and plot.png in {out}")
    if predictions:
        console.print(f"Wrote {predictions}, which holds patient data.")


def _spread(row: Any, metric: str) -> str:
    mean, deviation = row[metric], row[f"{metric}_sd"]
    if math.isnan(mean):
        return "undefined"
    return f"{mean:.3f}" + ("" if math.isnan(deviation) else f" ± {deviation:.3f}")
