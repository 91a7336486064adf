"""The error that bad input raises, and how other people's text is shown in a terminal."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control codes but the tab and the line feed, overrides of the writing direction, and bytes that are not text."""


class InputError(ValueError):
    """The user's file or setting is wrong. The message names it and the remedy; commands print it with no traceback."""


def printable(text: str) -> str:
    """`text`, with each character that a terminal would obey spelled out as its escape."""
    return _UNPRINTABLE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)
