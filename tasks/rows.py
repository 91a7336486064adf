"""A row of a question file, whose fields are read as text, numbers or lists whatever the file's format."""

import ast
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from ..errors import InputError

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""A NUL, or half of a surrogate pair."""
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NUMPY_TEXTS = re.compile(rf"\[(?:(?:{_QUOTED.pattern})\s+)+(?:{_QUOTED.pattern})\]")
"""An array of texts as NumPy prints it, without commas. pandas writes a parquet file's lists so into a table."""
_AS_WRITTEN = json.JSONDecoder(parse_float=str)
_BRIEF_CHARACTERS = 200


class Row(dict[str, Any]):
    """Fields under their names in snake case: `Video Path` is `video_path`."""

    __slots__ = ()

    @classmethod
    def of(cls, fields: Mapping[Any, Any]) -> "Row":
        """Make a row from fields as a file names them."""
        return cls.from_cells(field_names(tuple(fields)), fields.values())

    @classmethod
    def from_cells(cls, names: Sequence[str], cells: Collection[Any]) -> "Row":
        """Make a row from `field_names` and their values. A field with a blank name is dropped."""
        row = cls(zip(names, cells))
        if len(row) < len(names) or "" in row:
            return cls(unique([(name, cell) for name, cell in zip(names, cells) if name]))
        return row

    def first(self, *names: str) -> Any:
        """Return the value of the first of these fields that is filled in, or None."""
        for name in names:
            value = self.get(name)
            if value is not None and value != "":
                return value
        return None

    def text(self, *names: str) -> str:
        """Return the text of the first of these fields that is filled in, or the empty string."""
        for name in names:
            value = self.get(name)
            if value is not None and (text := as_text(value, name)):
                return text
        return ""

    def required(self, *names: str) -> str:
        """Like `text`, but raise `InputError` if none of the fields is filled in."""
        text = self.text(*names)
        if not text:
            wanted = " or ".join(names)
            raise InputError(f"{wanted} is missing or empty; fill it in (the fields here: {brief(list(self))})")
        return text

    def items_of(self, *names: str) -> list[Any]:
        """Return the first filled field as a list, whether it holds a list, a single value or nothing."""
        value = as_nested(self.first(*names))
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


@lru_cache(maxsize=1024)
def field_names(keys: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(field_name(str(key)) for key in keys)


def unique(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict, and raise `InputError` if a key occurs twice with different values."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            # Identity is tested first because NaN does not equal itself.
            if fields[key] is not value and fields[key] != value:
                raise InputError(f"{brief(key)} occurs twice with different values; rename or remove one")
    return fields


def is_filled(value: Any) -> bool:
    """Whether a cell holds anything. NaN is how pandas leaves one empty."""
    if isinstance(value, str):
        return value.strip() not in ("", "[]", "{}")
    if isinstance(value, float):
        return not math.isnan(value)
    return value is not None and value != [] and value != {}


def as_text(value: Any, name: str) -> str:
    """Return a cell as text; a missing value gives the empty string. `name` is the field that an error names."""
    if isinstance(value, str):
        if not value.isprintable() and _NOT_TEXT.search(value):
            raise InputError(f"{name} holds a NUL or half a Unicode character: {brief(value)}; remove it")
        return value.strip()
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int | PurePath):
        return str(value)
    if isinstance(value, float):
        return "" if math.isnan(value) else json.dumps(value)
    if value is None:
        return ""
    raise InputError(f"{name} must be text, got {brief(value)}")


def as_nested(value: Any) -> Any:
    """Parse a cell that holds a list or a mapping, as JSON, Python or NumPy prints it. Other values are unchanged."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    text = value.strip()
    # Most of what Python prints is JSON but for its quotes, and JSON is parsed ten times as fast.
    has_only_single_quotes = '"' not in text and "\\" not in text
    with suppress(ValueError, RecursionError):
        return _AS_WRITTEN.decode(text.replace("'", '"') if has_only_single_quotes else text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _NUMPY_TEXTS.fullmatch(text):
            return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
        return ast.literal_eval(text)
    return value


def nested_get(value: Any, *keys: str) -> Any:
    """Follow `keys` down through nested mappings. Return None where the path ends early."""
    for key in keys:
        value = as_nested(value)
        if not isinstance(value, dict):
            return None
        value = value.get(key)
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
