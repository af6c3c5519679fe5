"""The `demo` command: the other commands, in turn, on an invented hospital."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pulse_interop.cli.options import Overwrite
from pulse_interop.schemas.errors import InputError

_PATIENTS = 1500
_MARK = "SYNTHETIC.txt"


def demo(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to fill.")] = Path(
        "pulse-demo"
    ),
    overwrite: Overwrite = False,
) -> None:
    """Convert a synthetic hospital's OMOP database, then fine-tune, evaluate and predict."""
    import shutil

    from pulse_interop.cli.printing import console
    from pulse_interop.tables.output import check_free
    from pulse_interop.testing.hospital import synthetic_hospital
    from pulse_interop.testing.writers import omop

    out = out.expanduser()
    held = {entry.name for entry in out.glob("*")}
    if held and _MARK not in held:
        raise InputError(f"{out} exists and is no earlier demo, so it is not replaced.")
    check_free(out, overwrite)
    if held:
        shutil.rmtree(out)
    out.mkdir(0o700, parents=True, exist_ok=True)
    (out / _MARK).write_text("`pulse-interop demo` wrote this folder. Its patients are invented.\n")
    database = omop.write(synthetic_hospital(_PATIENTS), out / "hospital.duckdb")
    console.print(f"Wrote {database}: an OMOP database of {_PATIENTS:,} SYNTHETIC patients.")

    dataset, model = out / "dataset", out / "model"
    for command in (
        ["convert", "--source", "omop", database, "--set", "follow_up_days=365", "--out", dataset],
        ["inspect", dataset, "--out", out / "report.html"],
        ["finetune", dataset, "--out", model],
        ["evaluate", model, dataset, "--out", out / "evaluation"],
        ["predict", model, dataset, "--out", out / "risks.csv"],
    ):
        arguments = list(map(str, command))
        console.print(f"\n$ pulse-interop {shlex.join(arguments)}", style="bold", soft_wrap=True)
        context.find_root().command.main(arguments, standalone_mode=False)
    console.print(f"\nAll of it is in {out}. The patients are invented: the figures prove nothing.")
