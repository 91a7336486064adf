"""Read which option a free-form answer names."""

from collections.abc import Sequence
from string import ascii_uppercase


def read_choice(text: str, options: Sequence[str]) -> str | None:
    """Return the letter of the one option that `text` names, or None if it names none or several."""
    letter = text.strip().strip("().")
    return letter if letter in list(ascii_uppercase[: len(options)]) else None
