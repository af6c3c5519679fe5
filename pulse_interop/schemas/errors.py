"""The errors that users can act on."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_IN_URL = re.compile(r"(://[^/\s:]*:)\S*(?=@)")
_IN_PAIR = re.compile(r"((?:password|pwd|token|secret)=)[^&;\s]+", re.IGNORECASE)


def without_passwords(message: str) -> str:
    return _IN_PAIR.sub(r"\1***", _IN_URL.sub(r"\1***", message))


class InputError(Exception):
    """Says what is wrong with an input or option, where, and what to do.

    The command line prints it without a traceback, so it never holds a password or token.
    """

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class TransientError(InputError):
    """A fault that may pass, such as a lost connection. Finished work is kept for the next run."""


def did_you_mean(written: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, with a space before it, or nothing."""
    names = {name.casefold(): name for name in sorted(known)}
    close = get_close_matches(written.casefold(), names, n=1)
    return f' Did you mean "{names[close[0]]}"?' if close else ""
