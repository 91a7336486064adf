"""Find the questions in a JSON value: in lists, under ids, or listed under their video."""

from collections.abc import Iterator
from typing import Any

from ..errors import InputError
from .fields import QUESTION_FIELDS
from .rows import Row, brief, field_name

Rows = Iterator[tuple[str, Row]]
"""Each question's place in its file, for error messages, and its fields."""

ASKING_FIELDS = frozenset((*QUESTION_FIELDS, "conversations", "messages", "caption", "sentences", "query"))
"""A row of any layout has one of these."""
_LISTS_OF_QUESTIONS = ("qa", "questions", "data", "rows", "items", "records", "annotations")
"""The keys under which JSON files tend to list their questions."""
_MAX_DEPTH = 8


def find_questions(value: Any, place: str, inherited: dict[str, Any], depth: int = 0) -> Rows:
    """Yield the questions. Those that are listed under their video inherit its fields.

    A question that lies under a key of its own gets that key as the field `_key`. Questions that share a key get it
    as `_group`, and the key above that as `_outer_group`.
    """
    if not isinstance(value, list | dict) or depth > _MAX_DEPTH:
        raise InputError(f"{place}: expected an object with a question, got {brief(value)}")
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from find_questions(item, f"{place}, item {number}", inherited, depth + 1)
        return

    try:
        row = Row.of(value)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    if "question" not in row:
        if list_key := _list_key(row):
            shared = {name: field for name, field in row.items() if name not in (list_key, "id")}
            yield from find_questions(row[list_key], f"{place}, {list_key}", inherited | shared, depth + 1)
            return
        if ASKING_FIELDS.isdisjoint(row) and _holds_only_containers(row):
            for key, item in value.items():
                keys = _key_fields(key, item, inherited)
                yield from find_questions(item, f"{place}, key {brief(key)}", inherited | keys, depth + 1)
            return
    yield place, Row(inherited | row) if inherited else row


def _list_key(row: Row) -> str | None:
    for key in _LISTS_OF_QUESTIONS:
        if key in row and isinstance(row[key], list | dict):
            return key
    return None


def _holds_only_containers(row: Row) -> bool:
    return len(row) > 0 and all(isinstance(value, list | dict) for value in row.values())


def _key_fields(key: str, item: Any, inherited: dict[str, Any]) -> dict[str, Any]:
    if isinstance(item, dict) and not ASKING_FIELDS.isdisjoint(map(field_name, item)):
        return {"_key": key}
    if "_group" in inherited:
        return {"_outer_group": inherited["_group"], "_group": key}
    return {"_group": key}
