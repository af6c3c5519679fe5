"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

# Adapter options travel as keywords, and any command that converts passes on these of its own.
_KEYWORDS = {"out", "workers", "memory", "scheduler", "settings"}


def adapter_options(pairs: list[str] | None) -> dict[str, str]:
    """Turn KEY=VALUE pairs into keyword arguments."""
    options = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        key = key.strip().replace("-", "_")
        if not equals:
            raise typer.BadParameter("write KEY=VALUE, with no space around the =")
        if key in options:
            raise typer.BadParameter(f"{key} is given twice. For several values, write {key}=A,B")
        options[key] = value
    return options


def settings_from(pairs: list[str] | None) -> dict[str, Any]:
    import tomllib

    settings = {}
    for key, text in adapter_options(pairs).items():
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = text
    return settings


def keywords(context: typer.Context, *positional: str) -> dict[str, Any]:
    """Return a command's parameters, but for `positional` ones, as its Python call takes them."""
    given = {name: value for name, value in context.params.items() if name not in positional}
    if "setting" in given:
        given["settings"] = settings_from(given.pop("setting"))
    pairs = given.pop("pairs", None)
    return given | adapter_options(pairs)


def _without_flags(context: typer.Context, pairs: list[str] | None) -> list[str] | None:
    spellings = {parameter.name: parameter.opts[0] for parameter in context.command.params}
    for key in adapter_options(pairs):
        if (flag := spellings.get(key, "")).startswith("--"):
            raise typer.BadParameter(f"{key} is no adapter option. Write {flag} in its place.")
        if flag or key in _KEYWORDS:
            raise typer.BadParameter(f"{key} is no adapter option; `sources` lists them.")
    return pairs


Input = Annotated[
    str,
    typer.Argument(
        metavar="INPUT", help="A dataset or, with --source, a folder, file, archive or URL."
    ),
]
Source = Annotated[
    str | None,
    typer.Option("--source", metavar="NAME", help="Read INPUT with this adapter; see `sources`."),
]
Mapping = Annotated[
    Path | None,
    typer.Option("--mapping", metavar="CSV", help="Your own code,variable,unit rows."),
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        callback=_without_flags,
        help="An adapter option; may be repeated.",
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
Json = Annotated[bool, typer.Option("--json", help="Print only the summary or the error, as JSON.")]
Preset = Annotated[
    str | None, typer.Option(metavar="NAME", help="default, summaries, paper or tiny.")
]
Epochs = Annotated[int | None, typer.Option(metavar="N", help="By default, the preset's.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Seeds training, not the split.")]
Device = Annotated[
    str | None, typer.Option(metavar="NAME", help="cpu, cuda, cuda:1. By default a GPU, if any.")
]
Config = Annotated[Path | None, typer.Option(metavar="TOML", help="A file of training settings.")]
Setting = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="One setting, as in network.dropout=0.2; repeatable."),
]
SPLITS = "A file of stay_id,part; or site, site=A,B or fold=2/5. By default, by patient."
HOURS = "Hours after ICU admission: 24, 12,24,48, 6..72 or all."
Labels = Annotated[Path | None, typer.Option(metavar="FILE", help="A ready table of labels.")]
Cohort = Annotated[str | None, typer.Option(metavar="NAME", help="The cohort, as for `labels`.")]
Splits = Annotated[str | None, typer.Option(metavar="CSV", help=SPLITS)]
Predictions = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A .csv or .parquet file for each stay's risks and labels."),
]
AllStays = Annotated[
    bool, typer.Option("--all-stays", help="Also score stays that the model may have seen.")
]
