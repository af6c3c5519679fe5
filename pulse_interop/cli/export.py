"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from pulse_interop.cli import options
from pulse_interop.cli.memory import reuse_freed_memory


def export(
    data: options.Input,
    to: Annotated[str, typer.Option(metavar="meds|yaib", help="The layout to write.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    tasks: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="By default, all for MEDS and ICU death for YAIB."),
    ] = None,
    hours: Annotated[int, typer.Option(help="Predict this long after ICU admission.")] = 24,
    cohort: Annotated[
        str | None,
        typer.Option(help="Who is labelled; by default, paper for MEDS and yaib for YAIB."),
    ] = None,
    splits: Annotated[
        str | None,
        typer.Option(
            metavar="CSV", help="MEDS: a file, site, site=A,B or fold=2/5; or by patient."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="MEDS: the seed of the split.")] = 0,
    like_yaib: Annotated[
        bool,
        typer.Option("--like-yaib", help="YAIB: copy its timing, with results not yet released."),
    ] = False,
    source: options.Source = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a dataset for MEDS tools or for YAIB."""
    from pulse_interop.api import export as api
    from pulse_interop.cli.printing import console

    reuse_freed_memory()
    api.export(
        data,
        to,
        out,
        tasks=tasks,
        hours=hours,
        cohort=cohort,
        splits=splits,
        seed=seed,
        like_yaib=like_yaib,
        overwrite=overwrite,
        source=source,
        mapping=mapping,
        **options.adapter_options(pairs),
    )
    console.print(f"Wrote {out}")
