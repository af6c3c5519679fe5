"""The command line. Each command parses, calls the public API and prints."""

import gc
import logging
import sys
from typing import Annotated

import typer

from pulse_interop import __version__
from pulse_interop.cli import (
    convert,
    demo,
    evaluate,
    experiment,
    export,
    inspect,
    labels,
    predict,
    recalibrate,
    train,
)
from pulse_interop.cli.usage import USERS_ERRORS, Command, Group
from pulse_interop.schemas.errors import without_passwords

# Plain help, since rich's takes longer to load than all else; and no locals in tracebacks, since
# they may hold patient data or a password.
app = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for _command in (
    demo.demo,
    convert.sources,
    convert.convert,
    inspect.inspect,
    labels.labels,
    train.pretrain,
    train.finetune,
    recalibrate.recalibrate,
    evaluate.evaluate,
    predict.predict,
    experiment.experiment,
    export.export,
):
    app.command(cls=Command)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Use an ICU foundation model on any hospital's data."""
    logger = logging.getLogger("pulse_interop")
    logger.handlers, logger.propagate = [_Echo()], False
    logger.setLevel(logging.INFO)


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        doubt = record.levelno >= logging.WARNING
        typer.echo(("Warning: " if doubt else "") + record.getMessage(), err=doubt)


def main() -> None:
    # Imports make most of a command's objects, and searching those for garbage takes half a second.
    gc.set_threshold(100_000)
    try:
        app(prog_name="pulse-interop")
    except USERS_ERRORS as error:
        sys.exit(without_passwords(f"Error: {error}"))
    finally:
        # Python would search them once more as it exits. Triton reports what is left as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
