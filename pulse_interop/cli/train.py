"""`pretrain` and `finetune`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulse_interop.cli import options

if TYPE_CHECKING:
    from pulse_interop.api.predict import Model

Out = Annotated[Path, typer.Option("--out", metavar="MODEL", help="The model's new folder.")]
EachSplit = Annotated[
    list[str] | None, typer.Option(metavar="CSV", help=f"{options.SPLITS} One for each dataset.")
]


def pretrain(
    context: typer.Context,
    data: Annotated[list[Path], typer.Argument(metavar="DATASET...", help="Converted data.")],
    out: Out,
    start: Annotated[
        str, typer.Option("--from", metavar="MODEL", help="Continue from this model.")
    ] = "scratch",
    preset: options.Preset = None,
    splits: EachSplit = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    device: options.Device = None,
    config: options.Config = None,
    setting: options.Setting = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Pretrain a model on unlabelled stays. Run it again to resume."""
    from pulse_interop.api import train

    model = train.pretrain(**options.keywords(context))
    _report(model, out)


def finetune(
    context: typer.Context,
    data: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Datasets or, with --source, a folder, file, archive or URL."
        ),
    ],
    out: Out,
    source: options.Source = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="MODEL",
            help="A folder, a Hugging Face id, scratch, or pulse-open: the default preset's start.",
        ),
    ] = None,
    preset: options.Preset = None,
    tasks: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="Names, TOML files, or all. By default mortality_hospital."
        ),
    ] = None,
    hours: Annotated[
        str | None, typer.Option(metavar="H", help=f"{options.HOURS} By default, the preset's.")
    ] = None,
    labels: options.Labels = None,
    cohort: options.Cohort = None,
    splits: EachSplit = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    device: options.Device = None,
    config: options.Config = None,
    setting: options.Setting = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fine-tune and calibrate a model on labelled stays. Run it again to resume."""
    from pulse_interop.api import train

    inputs = data[0] if len(data) == 1 else data
    model = train.finetune(inputs, **options.keywords(context, "data"))
    _report(model, out)


def _report(model: "Model", out: Path) -> None:
    from pulse_interop.cli.printing import console

    if os.environ.get("RANK", "0") == "0":
        facts = model.trained.facts()
        console.print(f"Saved the model to {out}")
        for name in (name for name in facts if name != "warnings"):
            console.print(f"  {name}: {facts[name]}")
