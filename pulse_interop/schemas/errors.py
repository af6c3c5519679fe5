"""The error that users can act on."""


class InputError(Exception):
    """Says what is wrong with an input or option, where, and what to do.

    The command line prints it without a traceback, so it never holds a password or token.
    """


class TransientError(InputError):
    """A fault that may pass, such as a lost connection. Finished work is kept for the next run."""
