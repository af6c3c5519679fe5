"""The error that users can act on."""


class InputError(Exception):
    """Says what is wrong with an input or option, where, and what to do.

    The command line prints it without a traceback, so it never holds a password or token.
    """
