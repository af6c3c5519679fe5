"""The `demo` command: the other commands, in turn, on an invented hospital."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from pulse_interop.cli.options import Overwrite

_PATIENTS = 1500
_DEATH, _FORECAST = "mortality_hospital", "map<65 in 8h"
_TASKS = f"{_DEATH},{_FORECAST}"
_HOURLY = "hourly.parquet"
_NOTICE = "`pulse-interop demo` wrote this folder. Its patients are invented.\n"


def demo(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to fill.")] = Path(
        "pulse-demo"
    ),
    overwrite: Overwrite = False,
) -> None:
    """Convert a synthetic hospital's OMOP database, then fine-tune, evaluate and predict."""
    from pulse_interop.cli.printing import console
    from pulse_interop.outputs import Output
    from pulse_interop.schemas import written
    from pulse_interop.testing.hospital import synthetic_hospital
    from pulse_interop.testing.writers import omop

    out = out.expanduser()
    database = out / "hospital.duckdb"
    with Output(out, written.DEMO, overwrite).claimed() as output:
        (output.draft / "SYNTHETIC.txt").write_text(_NOTICE)
        omop.write(synthetic_hospital(_PATIENTS), output.draft / database.name)
        output.publish()
        console.print(f"Wrote {database}: an OMOP database of {_PATIENTS:,} SYNTHETIC patients.")
        for arguments in _commands(database, out, overwrite):
            typed = f"\n$ pulse-interop {shlex.join(arguments)}"
            console.print(typed, style="bold", soft_wrap=True)
            context.find_root().command.main(arguments, standalone_mode=False)
        _show_one_stay(out, overwrite)
    console.print(f"\nAll of it is in {out}. The patients are invented: the figures prove nothing.")


def _commands(database: Path, out: Path, overwrite: bool) -> Iterator[list[str]]:
    dataset, model = out / "dataset", out / "model"
    for command in (
        ["convert", "--source", "omop", database, "--set", "follow_up_days=365", "--out", dataset],
        ["inspect", dataset, "--out", out / "report.html"],
        ["finetune", dataset, "--out", model],
        ["evaluate", model, dataset, "--out", out / "evaluation"],
        ["predict", model, dataset, "--out", out / "risks.csv"],
        ["predict", model, dataset, "--hours", "all", "--tasks", _TASKS, "--out", out / _HOURLY],
    ):
        # `inspect` replaces its page without being asked.
        flags = ["--overwrite"] if overwrite and command[0] != "inspect" else []
        yield [*map(str, command), *flags]


def _show_one_stay(out: Path, overwrite: bool) -> None:
    """Print and draw the stay whose risk rose most between its 12th and its 72nd hour."""
    import pandas as pd

    import pulse_interop as pi
    from pulse_interop.cli.printing import console, print_table

    risks = pd.read_parquet(out / _HOURLY).query("hour % 12 == 0 and hour <= 72")
    deaths = risks.pivot(index="stay_id", columns="hour", values=_DEATH)
    stay = (deaths[72] - deaths[12]).idxmax()
    console.print(f"\nStay {stay}:")
    own = risks.loc[risks["stay_id"] == stay, ["hour", _DEATH, _FORECAST]].to_numpy()
    rows = ((int(hour), f"{death:.0%}", f"{forecast:.0%}") for hour, death, forecast in own)
    print_table(["hour", _DEATH, _FORECAST], rows)
    picture = out / "course.png"
    model = pi.load_model(out / "model")
    model.plot(out / "dataset", stay=stay, tasks=_TASKS, out=picture, overwrite=overwrite)
    console.print(f"Drew its risks above its vital signs in {picture}.")
