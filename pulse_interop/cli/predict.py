"""The `predict` command."""

from __future__ import annotations

import json
import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer

from pulse_interop.cli import options
from pulse_interop.schemas.errors import without_passwords

if TYPE_CHECKING:
    import pandas as pd

# 1 is an error, and 2 a mistyped command.
DOUBTFUL_FEED: Final = 3


def predict(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A folder, a Hugging Face id, or pulse-open.")
    ],
    data: options.Input,
    out: Annotated[
        str,
        typer.Option(
            metavar="FILE|URL",
            help="A .csv or .parquet; an .ndjson or a FHIR server's URL, for RiskAssessments; or a "
            "database's URL, with --table.",
        ),
    ],
    tasks: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help='Some of the model\'s tasks, and forecasts such as "map<65 in 8h". By default, '
            "all its tasks.",
        ),
    ] = None,
    hours: Annotated[
        str | None,
        typer.Option(
            metavar="H",
            help=f"{options.HOURS} By default an open stay's latest data, and for a finished one "
            "24 or the nearest hour that the model was trained for.",
        ),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="now|TIME",
            help="Score the stays that are in the ICU now, or at a time such as 2150-03-10T08:00, "
            f"and check the feed. A doubtful feed exits with {DOUBTFUL_FEED}.",
        ),
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="SCHEMA.NAME", help="The table of risks in --out.")
    ] = None,
    as_json: options.Json = False,
    device: options.Device = None,
    source: options.Source = None,
    mapping: options.Mapping = None,
    pairs: options.Set = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write each stay's risks, or why it has none."""
    from pulse_interop.api.predict import load_model

    keywords = options.keywords(context, "model", "data", "device", "as_json")
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        loaded = load_model(model, device)
        risks = loaded.predict(data, **keywords)
    summary = {"model": loaded.trained.name, "model_version": loaded.trained.version}
    summary |= _summary(risks)
    if as_json:
        typer.echo(json.dumps(summary))
    else:
        _print(summary, without_passwords(table or out))
    if summary["doubts"]:
        raise typer.Exit(DOUBTFUL_FEED)


def _summary(risks: pd.DataFrame) -> dict[str, Any]:
    given = risks[risks["reason"].isna()]
    texts = risks[["stay_id", "dropped"]].dropna().drop_duplicates().itertuples(index=False)
    dropped = {(stay, one) for stay, text in texts for one in text.split("; ")}
    summary: dict[str, Any] = {
        "stays": risks["stay_id"].nunique(),
        "stays_with_risks": given["stay_id"].nunique(),
        "rows": len(risks),
        "reasons": risks["reason"].value_counts().to_dict(),
        "dropped": dict(Counter(sorted(one for _, one in dropped)).most_common()),
        "doubts": risks.attrs["doubts"],
    }
    if len(given):
        summary |= {f"median_{name}": given[name].median() for name in ("events", "variables")}
    for name in ("time", "newest_data"):
        if name in risks:
            summary[name] = risks[name].max().isoformat() if risks[name].notna().any() else None
    return summary


def _print(summary: dict[str, Any], out: str) -> None:
    from pulse_interop.cli.printing import console, print_table

    if not summary["stays"]:
        console.print(f"Nobody is in the ICU at that time, so {out} gets no risks.")
        return
    when = f" in the ICU at {summary['time']}" if "time" in summary else ""
    console.print(
        f"Wrote {out}: risks for {summary['stays_with_risks']:,} of {summary['stays']:,} "
        f"stays{when}."
    )
    if summary["stays_with_risks"]:
        console.print(
            f"The median risk rests on {summary['median_events']:,.0f} events of "
            f"{summary['median_variables']:,.0f} variables."
        )
    if summary["reasons"]:
        print_table(["No risk", "Rows"], summary["reasons"].items())
    if summary["dropped"]:
        print_table(["Results not used as recorded", "Stays"], summary["dropped"].items())
    if summary["doubts"]:
        console.print("The feed is doubtful: see the warnings above.")
