"""The `recalibrate` command."""

from pathlib import Path
from typing import Annotated

import typer

from pulse_interop.cli import options


def recalibrate(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A folder, a Hugging Face id, or pulse-open.")
    ],
    data: options.Input,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to write.")],
    source: options.Source = None,
    tasks: Annotated[
        str | None, typer.Option(metavar="A,B", help="By default the model's.")
    ] = None,
    hours: Annotated[str | None, typer.Option(metavar="H", help="By default, the model's.")] = None,
    labels: options.Labels = None,
    cohort: options.Cohort = None,
    splits: options.Splits = None,
    device: options.Device = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a model's risks to your outcomes, with no training. It needs only a few of them."""
    from pulse_interop.api import recalibrate as api
    from pulse_interop.cli.printing import console

    api.recalibrate(**options.keywords(context))
    console.print(f"Saved the model to {out}")
