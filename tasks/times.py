"""A row's times: the bounds of its clip, and its spans of evidence."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..env.question import TIME, Span
from ..errors import InputError
from ..video.clock import seconds_of
from .rows import Row, as_nested, as_text, brief, is_filled

_DECIMAL_COMMA = re.compile(r"[0-9]+,[0-9]{1,2}")
"""With three digits after it, a comma might separate thousands."""
_SPAN_TEXT = re.compile(rf"\[?\s*({TIME.pattern})\.?(?:\s*(?:-|to|, )\s*|\s+)({TIME.pattern})\.?\s*\]?")
"""One span as a person types it, such as 0:10-0:25, or as NumPy prints it."""
_DECIMALS = 6


def as_seconds(value: Any, name: str) -> float:
    text = as_text(value, name)
    with suppress(ValueError):
        seconds = float(text)
        if math.isfinite(seconds):
            return seconds
    if TIME.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text):
        return seconds_of(text)
    raise InputError(f"{name} must be seconds, written like 12.5 or 1:02:03, got {brief(value)}")


def seconds_in(row: Row, *names: str) -> float | None:
    """Return the first of these fields that is filled in, or None."""
    for name in names:
        if is_filled(row.get(name)):
            return as_seconds(row[name], name)
    return None


def as_pair(value: Any) -> Sequence[Any] | None:
    """Return the two ends of a span, unread, or None if the value is not one."""
    value = as_nested(value)
    if isinstance(value, str):
        typed = _SPAN_TEXT.fullmatch(value.strip())
        return typed.groups() if typed else None
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and not isinstance(value[0], list | tuple)
    return value if is_pair else None


def clip_of(row: Row, start_fields: Sequence[str], end_fields: Sequence[str]) -> Span | None:
    """Read `clip`, or else the fields that give its start and its end. Either bound may be missing."""
    start = _agreed_seconds(row, start_fields)
    end = _agreed_seconds(row, end_fields)
    given = " and ".join(name for name in (*start_fields, *end_fields) if is_filled(row[name]))
    if is_filled(row.get("clip")):
        pair = as_pair(row["clip"])
        if pair is None:
            remedy = "or use --ignore_fields clip"
            raise InputError(f"clip is {brief(row['clip'])}; give a start and an end like [1.5, 4], {remedy}")
        if given:
            raise InputError(f"clip and {given} both bound the video; remove one, or name it in ignore_fields")
        given = "clip"
        start, end = (as_seconds(bound, "clip") if is_filled(bound) else None for bound in pair)
    if not start and end is None:
        return None
    # Annotations often begin a little before the video does.
    start = max(start or 0.0, 0.0)
    end = math.inf if end is None else end
    if end <= start:
        raise InputError(f"by {given}, the clip is from {start} to {end} s and so is empty; correct that, or clear it")
    return start, end


def _agreed_seconds(row: Row, names: Sequence[str]) -> float | None:
    times = {name: as_seconds(row[name], name) for name in names if is_filled(row[name])}
    if len(set(times.values())) > 1:
        raise InputError(f"{' and '.join(times)} differ; name those that do not bound the clip in ignore_fields")
    return next(iter(times.values()), None)


def evidence_of(row: Row, names: Sequence[str], clip: Span | None) -> tuple[Span, ...]:
    """Read the spans that show the answer, and put them on the clip's clock."""
    value = as_nested(row.first(*names))
    if not is_filled(value) or (isinstance(value, str) and not as_pair(value)):
        return ()  # Prose under this name is somebody's own note.
    pairs = [as_pair(span) for span in row.items_of(*names)]
    spans = []
    for pair in pairs:
        if pair is None:
            raise InputError(f"evidence must be spans in seconds, like [[1.5, 4]], got {brief(value)}")
        start, end = sorted(as_seconds(bound, "evidence") for bound in pair)
        spans.append((start, end))
    if clip is None or row.text("evidence_clock") == "clip":
        return tuple(spans)
    return _within(spans, clip)


def _within(spans: Sequence[Span], clip: Span) -> tuple[Span, ...]:
    first, last = clip
    inside = [(max(start, first), min(end, last)) for start, end in spans if start <= last and end >= first]
    if not inside:
        raise InputError(
            f"the evidence {brief(list(spans))} lies outside the clip, from {first} to {last} s; "
            "if it counts from the clip's start, set the field evidence_clock to clip"
        )
    return tuple((round(start - first, _DECIMALS), round(end - first, _DECIMALS)) for start, end in inside)
