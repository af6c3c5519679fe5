"""The `labels` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulse_interop.cli import options

if TYPE_CHECKING:
    import pandas as pd


def labels(
    context: typer.Context,
    data: options.Input,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .parquet or .csv to write.")],
    tasks: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Built-in tasks and your own .toml files; by default, all."
        ),
    ] = None,
    hours: Annotated[str, typer.Option(metavar="H", help=options.HOURS)] = "24",
    gap: Annotated[float, typer.Option(help="Hours from the prediction to a task's window.")] = 12,
    cohort: Annotated[
        str, typer.Option(help="paper, yaib or all, and changes, as in paper,min_age=16.")
    ] = "paper",
    hospital_los: Annotated[
        bool,
        typer.Option("--hospital-los", help="Measure a stay up to discharge from the hospital."),
    ] = False,
    source: options.Source = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Select the cohort and write each stay's labels."""
    from pulse_interop.api import labels as api
    from pulse_interop.cli.printing import console, print_table

    frame = api.labels(**options.keywords(context))
    attrition, stays = frame.attrs["attrition"], frame["stay_id"].nunique()
    print_table(
        ["Cohort", "Stays"],
        [
            ("in the dataset", stays + sum(attrition.values())),
            *((f"removed: {rule}", count) for rule, count in attrition.items()),
            ("in the cohort", stays),
        ],
    )
    rows = [
        (task, int(frame[task].count()), _prevalence(frame, task, classes))
        for task, classes in frame.attrs["classes"].items()
    ]
    rows += [(task, 0, f"unavailable: {why}") for task, why in frame.attrs["unavailable"].items()]
    console.print()
    print_table(
        ["Task", "Labelled hours" if len(frame) > stays else "Labelled", "Prevalence"], rows
    )
    console.print(f"\nWrote {out}")


def _prevalence(frame: "pd.DataFrame", task: str, classes: list[str]) -> str:
    known = frame[task].dropna()
    if known.dtype.kind == "f":
        return f"median {known.median():.3g}"
    if not classes:
        return f"{known.mean():.1%}"
    if known.dtype == object:
        stays = frame[task][~frame["stay_id"].duplicated()].dropna()
        shares = stays.explode().value_counts().reindex(classes, fill_value=0) / len(stays)
        return f"{len(classes)} labels, from {shares.min():.1%} to {shares.max():.1%}"
    return "  ".join(f"{name}: {(known == at).mean():.1%}" for at, name in enumerate(classes))
