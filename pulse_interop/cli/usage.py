"""Messages about a mistyped command, which end up in logs and so must not repeat a secret."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

from pulse_interop.schemas.errors import without_passwords


class Group(TyperGroup):
    """A URL in the wrong place is quoted without its password."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # Typer exports no class that covers all of its usage errors.
            if hasattr(error, "message"):
                error.message = without_passwords(error.message)
            raise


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
