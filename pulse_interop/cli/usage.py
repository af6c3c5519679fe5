"""Messages about a command that failed, which end up in logs and so must not repeat a secret."""

import json
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from pulse_interop.schemas.errors import InputError, without_passwords

# What a user can fix, and so is told without a traceback.
USERS_ERRORS = InputError, OSError


class Group(TyperGroup):
    """A URL in the wrong place is quoted without its password. With --json, errors are JSON."""

    def invoke(self, ctx: Any) -> Any:
        # It is looked for here, since a mistyped command is never parsed as far as its flags.
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except typer.Exit:
            raise
        except Exception as error:
            # Typer exports no class that covers all of its usage errors.
            if hasattr(error, "message"):
                error.message = without_passwords(error.message)
            if as_json:
                typer.echo(json.dumps({"error": without_passwords(_described(error))}))
            raise


def _described(error: Exception) -> str:
    if hasattr(error, "format_message"):
        return str(error.format_message())
    if isinstance(error, USERS_ERRORS):
        return str(error)
    return f"Unexpected {type(error).__name__}. Its traceback is on standard error."


class Command(TyperCommand):
    """Surplus arguments are counted, never quoted: a password with a space in it makes one."""

    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if surplus := super().parse_args(ctx, args):
            count = "1 argument" if len(surplus) == 1 else f"{len(surplus)} arguments"
            ctx.fail(
                f"The command was given {count} too many. Put quotes around a value that holds "
                "a space, and write a list with commas alone, as in 12,24."
            )
        return surplus
