"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
    typer.Option("--set", metavar="KEY=VALUE", help="An adapter option; may be repeated."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]


def adapter_options(pairs: list[str] | None) -> dict[str, str]:
    """Turn `--set` pairs into keyword arguments."""
    options = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"write KEY=VALUE, not {pair!r}", param_hint="--set")
        options[key.strip().replace("-", "_")] = value
    return options
