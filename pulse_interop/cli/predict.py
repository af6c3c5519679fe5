"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

from pulse_interop.cli import options


def predict(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A folder, a Hugging Face id, or pulse-open.")
    ],
    data: options.Input,
    out: Annotated[
        Path,
        typer.Option(metavar="FILE", help="A .csv or .parquet, or .ndjson for RiskAssessments."),
    ],
    hours: Annotated[
        str | None,
        typer.Option(
            metavar="H",
            help=f"{options.HOURS} By default an open stay's latest data, and for a finished one "
            "24 or the nearest hour that the model was trained for.",
        ),
    ] = None,
    device: options.Device = None,
    source: options.Source = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write each stay's risks, or why it has none."""
    from pulse_interop.api.predict import load_model
    from pulse_interop.cli.printing import console, print_table

    keywords = options.keywords(context, "model", "data", "device")
    risks = load_model(model, device).predict(data, **keywords)
    given = risks[risks["reason"].isna()]
    console.print(
        f"Wrote {out}: risks for {given['stay_id'].nunique():,} of "
        f"{risks['stay_id'].nunique():,} stays."
    )
    if len(given):
        console.print(
            f"The median risk rests on {given['events'].median():,.0f} events of "
            f"{given['variables'].median():,.0f} variables."
        )
    if len(given) < len(risks):
        print_table(["No risk", "Rows"], risks["reason"].value_counts().to_dict().items())
