"""`pretrain` and `finetune`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pulse_interop.cli import options

if TYPE_CHECKING:
    from pulse_interop.api.predict import Model

Out = Annotated[Path, typer.Option("--out", metavar="MODEL", help="The model's new folder.")]


def pretrain(
    datasets: Annotated[list[Path], typer.Argument(metavar="DATASET...", help="Converted data.")],
    out: Out,
    start: Annotated[
        str, typer.Option("--from", metavar="MODEL", help="Continue from this model.")
    ] = "scratch",
    preset: options.Preset = None,
    splits: Annotated[
        list[str] | None,
        typer.Option(metavar="CSV", help=f"{options.SPLITS} One for each dataset."),
    ] = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    device: options.Device = None,
    config: options.Config = None,
    setting: options.Setting = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Pretrain a model on unlabelled stays. Run it again to resume."""
    from pulse_interop.api import train

    model = train.pretrain(
        datasets,
        out,
        start=start,
        preset=preset,
        splits=splits,
        epochs=epochs,
        seed=seed,
        device=device,
        config=config,
        settings=options.settings_from(setting),
        overwrite=overwrite,
    )
    _report(model, out)


def finetune(
    data: options.Input,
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
        float | None, typer.Option(metavar="H", help="The hour of prediction. By default 24.")
    ] = None,
    labels: options.Labels = None,
    cohort: options.Cohort = None,
    splits: options.Splits = None,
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

    model = train.finetune(
        data,
        out,
        start=start,
        preset=preset,
        tasks=tasks,
        hours=hours,
        labels=labels,
        cohort=cohort,
        splits=splits,
        epochs=epochs,
        seed=seed,
        device=device,
        config=config,
        settings=options.settings_from(setting),
        overwrite=overwrite,
        source=source,
        mapping=mapping,
        **options.adapter_options(pairs),
    )
    _report(model, out)


def _report(model: "Model", out: Path) -> None:
    from pulse_interop.cli.printing import console

    if os.environ.get("RANK", "0") == "0":
        facts = model.trained.facts()
        console.print(f"Saved the model to {out}")
        for name in (name for name in facts if name != "warnings"):
            console.print(f"  {name}: {facts[name]}")
