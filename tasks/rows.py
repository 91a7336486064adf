"""A row of a question file, whose fields are read as text, numbers or lists whatever the file's format."""

import ast
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from ..errors import InputError

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""A NUL, or half of a surrogate pair."""
_BRIEF_CHARACTERS = 200


class Row(dict[str, Any]):
    """Fields under their names in snake case: `Video Path` is `video_path`."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, Any]]) -> "Row":
        """Make a row from fields as a file names them. A field with a blank name is dropped."""
        renamed = ((field_name(str(key)), value) for key, value in pairs)
        return cls(unique((name, value) for name, value in renamed if name))

    def first(self, *names: str) -> Any:
        """Return the value of the first of these fields that is filled in, or None."""
        for name in names:
            value = self.get(name)
            if value not in (None, ""):
                return value
        return None

    def text(self, *names: str) -> str:
        """Return the text of the first of these fields that is filled in, or the empty string."""
        return as_text(self.first(*names), names[0])

    def required(self, *names: str) -> str:
        """Like `text`, but raise `InputError` if none of the fields is filled in."""
        text = self.text(*names)
        if not text:
            wanted = " or ".join(names)
            raise InputError(f"{wanted} is missing or empty; fill it in (the fields here: {brief(list(self))})")
        return text

    def seconds(self, name: str) -> float | None:
        return as_seconds(self[name], name) if self.text(name) else None

    def items_of(self, name: str) -> list[Any]:
        """Return a field as a list, whether it holds a list, a single value or nothing."""
        value = as_nested(self.first(name))
        if value is None:
            return []
        if isinstance(value, list | tuple):
            return list(value)
        return [value]


@lru_cache(maxsize=1024)
def field_name(key: str) -> str:
    """Convert a column's or a key's name to snake case."""
    words = key.casefold().replace("-", " ").split()
    return "_".join(words)


def unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict, and raise `InputError` if a key occurs twice with different values."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        first_value = fields.setdefault(key, value)
        # Identity is tested first because NaN does not equal itself.
        if first_value is not value and first_value != value:
            raise InputError(f"{brief(key)} occurs twice with different values; rename or remove one")
    return fields


def as_text(value: Any, name: str) -> str:
    """Return a cell as text; a missing value gives the empty string. `name` is the field that an error names."""
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        if _NOT_TEXT.search(value):
            raise InputError(f"{name} holds a NUL or half a Unicode character: {brief(value)}; remove it")
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, int | float):
        raise InputError(f"{name} must be text, got {brief(value)}")
    return json.dumps(value)


def as_seconds(value: Any, name: str) -> float:
    with suppress(ValueError):
        seconds = float(as_text(value, name))
        if math.isfinite(seconds):
            return seconds
    raise InputError(f"{name} must be seconds, written like 12.5, got {brief(value)}")


def as_nested(value: Any) -> Any:
    """Parse a cell that holds a list or a mapping, as JSON or as Python prints it. Return other values unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value, parse_float=str)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value.strip())
    return value


def brief(value: Any) -> str:
    """Return the value's repr, shortened to fit in an error message."""
    text = repr(value)
    return text if len(text) <= _BRIEF_CHARACTERS else f"{text[:_BRIEF_CHARACTERS]}…"


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the file or row in front of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
