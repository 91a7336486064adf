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


class Row(dict[str, Any]):
    """Fields under their names in snake case: `Video Path` is `video_path`."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, Any]]) -> "Row":
        return cls(unique((name, value) for key, value in pairs if (name := field_name(str(key)))))

    def first(self, *names: str) -> Any:
        """The value of the first of these fields that is filled in, or None."""
        return next((value for name in names if (value := self.get(name)) not in (None, "")), None)

    def text(self, *names: str) -> str:
        """The first of these fields that is filled in, or the empty string."""
        return as_text(self.first(*names), names[0])

    def required(self, *names: str) -> str:
        if text := self.text(*names):
            return text
        raise InputError(f"{' or '.join(names)} is missing or empty; fill it in (the fields here: {brief(list(self))})")

    def seconds(self, name: str) -> float | None:
        return as_seconds(self[name], name) if self.text(name) else None

    def items_of(self, name: str) -> list[Any]:
        """A field that holds a list or a single value."""
        value = as_nested(self.first(name))
        return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


@lru_cache(maxsize=1024)
def field_name(key: str) -> str:
    return "_".join(key.casefold().replace("-", " ").split())


def unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) is not value and fields[key] != value:
            raise InputError(f"{brief(key)} occurs twice with different values; rename or remove one")
    return fields


def as_text(value: Any, name: str) -> str:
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
        if math.isfinite(seconds := float(as_text(value, name))):
            return seconds
    raise InputError(f"{name} must be seconds, written like 12.5, got {brief(value)}")


def as_nested(value: Any) -> Any:
    """A table's cell holds a list or a mapping as JSON or as Python prints it. Other values pass through."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value, parse_float=str)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value.strip())
    return value


def brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 200 else f"{text[:200]}…"


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the file or row in front of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
