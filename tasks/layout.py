"""How a published set's files are described, so that its rows can be recognised and mapped onto our own format."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from ..errors import InputError
from .rows import Row, as_text, brief, nested_get
from .source import Source

Value = str | Callable[[Row, Source], Any] | None
"""A template or a function. In a template, `{name}` stands for a field of the row, `{a|b}` for the first of two that
is filled in, and `{a.b}` for a nested one. A template that is one field alone keeps its type, and may be empty."""

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Lists of field names are separated by spaces. A field that is not named here is read as in any file."""

    has: str
    """The fields by which a file is recognised."""
    lacks: str = ""
    when: Callable[[Row, Source], object] | None = None
    """A further test of the first row, where the fields alone say too little."""
    benchmark: str | None = None
    """Whose official score applies."""
    id: Value = None
    ids_repeat: bool = False
    """Whether rows may share an id. The later ones are then numbered."""
    videos: tuple[str, ...] = ()
    """Templates of the names that the video may have."""
    folders: tuple[str, ...] = ()
    """The subfolders of the folder of videos in which it may lie."""
    fields: Mapping[str, Value] = field(default_factory=dict)
    """Our own fields, by name."""
    categories: Mapping[str, Value] | None = None
    derive: Callable[[Row, Source], Mapping[str, Any]] | None = None
    """Works out further fields of ours, where they depend on each other."""
    split: Callable[[Row], Iterable[Row]] | None = None
    """Makes a row for each question of a row that holds several."""
    subtitles_by_default: bool = True
    others: str = ""
    """Fields that only the functions above read, or that would not change the question. They are dropped."""

    def fits(self, names: set[str], first_row: Row, source: Source) -> bool:
        if not names.issuperset(self.has.split()) or not names.isdisjoint(self.lacks.split()):
            return False
        return self.when is None or bool(self.when(first_row, source))

    def apply(self, row: Row, source: Source) -> None:
        """Write our own fields into the row."""
        ours = {name: _value(value, row, source) for name, value in self.fields.items()}
        if row_id := _value(self.id, row, source):
            ours["id"] = row_id
        if self.videos:
            ours["video_path"] = source.video([_text(name, row) for name in self.videos], self.folders)
        if self.categories is not None:
            ours["categories"] = {name: _value(value, row, source) for name, value in self.categories.items()}
        if self.benchmark:
            ours["benchmark"] = self.benchmark
        if self.derive:
            ours.update(self.derive(row, source))
        for name in self._dropped:
            row.pop(name, None)
        row.update(ours)

    @cached_property
    def known_fields(self) -> frozenset[str]:
        """The fields that this layout accounts for."""
        values = (self.id, *self.videos, *self.fields.values(), *(self.categories or {}).values())
        parts = (part for value in values if isinstance(value, str) for part in _parts(value))
        in_templates = (path[0] for part in parts if isinstance(part, list) for path in part)
        return frozenset((*self.has.split(), *in_templates))

    @cached_property
    def _dropped(self) -> list[str]:
        return self.others.split()


def first_fitting(layouts: Sequence[Layout], rows: Sequence[Row], source: Source) -> Layout | None:
    names = {name for row in rows for name in row}
    return next((layout for layout in layouts if layout.fits(names, rows[0], source)), None)


def _value(value: Value, row: Row, source: Source) -> Any:
    if not isinstance(value, str):
        return value and value(row, source)
    parts = _parts(value)
    if len(parts) > 1:
        return _text(value, row)
    return parts[0] if isinstance(parts[0], str) else _first_filled(parts[0], row)


def _text(template: str, row: Row) -> str:
    pieces = []
    for part in _parts(template):
        if isinstance(part, str):
            pieces.append(part)
        elif text := as_text(_first_filled(part, row), part[0][0]):
            pieces.append(text)
        else:
            wanted = " or ".join(".".join(path) for path in part)
            raise InputError(f"{wanted} is missing or empty; fill it in (the fields here: {brief(list(row))})")
    return "".join(pieces)


def _first_filled(paths: list[list[str]], row: Row) -> Any:
    for path in paths:
        value = row.get(path[0]) if len(path) == 1 else nested_get(row, *path)
        if value is not None and value != "":
            return value
    return None


@cache
def _parts(template: str) -> list[str | list[list[str]]]:
    """Split a template into its texts and its placeholders. A placeholder is a list of paths of keys."""
    parts: list[str | list[list[str]]] = []
    # The split puts text at the even positions, and what is in braces at the odd ones.
    for position, piece in enumerate(_PLACEHOLDER.split(template)):
        if position % 2:
            parts.append([path.split(".") for path in piece.split("|")])
        elif piece:
            parts.append(piece)
    return parts
