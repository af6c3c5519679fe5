"""The `demo` command: the other commands, in turn, on an invented hospital."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from pulse_interop.cli.options import Overwrite

_PATIENTS = 1500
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
    console.print(f"\nAll of it is in {out}. The patients are invented: the figures prove nothing.")


def _commands(database: Path, out: Path, overwrite: bool) -> Iterator[list[str]]:
    dataset, model = out / "dataset", out / "model"
    for command in (
        ["convert", "--source", "omop", database, "--set", "follow_up_days=365", "--out", dataset],
        ["inspect", dataset, "--out", out / "report.html"],
        ["finetune", dataset, "--out", model],
        ["evaluate", model, dataset, "--out", out / "evaluation"],
        ["predict", model, dataset, "--out", out / "risks.csv"],
    ):
        # `inspect` replaces its page without being asked.
        flags = ["--overwrite"] if overwrite and command[0] != "inspect" else []
        yield [*map(str, command), *flags]
