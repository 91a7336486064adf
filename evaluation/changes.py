"""How two records of a question differ. Where its files lie is no difference."""

from ..storage.records import Record

_PLACES = frozenset(("id", "video_path", "subtitle_path", "verbatim"))


def contents(question: Record) -> Record:
    """Return all that a stored question says, less its id and its paths."""
    said = {name: value for name, value in question.items() if name not in _PLACES}
    if "subtitle_path" in question:
        said["subtitles"] = True
    return said


def changed_fields(before: Record, after: Record) -> list[str]:
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
