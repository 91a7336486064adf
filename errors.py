"""The error that bad input raises."""


class InputError(ValueError):
    """The user's file or setting is wrong. The message names it and the remedy; commands print it with no traceback."""
