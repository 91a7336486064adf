"""Subtitles from SRT, WebVTT or LongVideoBench's JSON, read when they are first asked for."""

import html
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..errors import InputError

Cue = tuple[float, float, str]
"""Start and end in seconds, and the text."""

CLOCK = r"\d{1,4}(?::\d\d?){1,2}(?:[.,]\d{1,9})?"
"""A time as `[hours:]minutes:seconds[.fraction]`."""
_TIMING = re.compile(rf"^[ \t]*({CLOCK})[ \t]*-->[ \t]*({CLOCK}).*$", re.MULTILINE)
_STYLE = re.compile(r"</?(?:font|[bciuv])\b[^<>]*>|<[\d:.]+>", re.IGNORECASE)
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Subtitles:
    path: str
    offset_s: float = 0.0
    """The time in the subtitle file at which the video starts."""

    def cues(self) -> tuple[Cue, ...]:
        """Every cue, timed as in the file. Raises `InputError` if the file cannot be read."""
        return _read(self.path)

    def at(self, time_s: float) -> str:
        time_s += self.offset_s
        return " ".join(dict.fromkeys(text for start, end, text in self.cues() if start <= time_s < end and text))


def clock_seconds(clock: str) -> float:
    parts = clock.replace(",", ".").split(":")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))


@lru_cache(maxsize=256)
def _read(path: str) -> tuple[Cue, ...]:
    file = Path(path)
    try:
        if not file.is_file() or file.stat().st_size > _MAX_BYTES:
            raise ValueError(f"expected a file of at most {_MAX_BYTES >> 20} MiB")
        text = file.read_text(encoding="utf-8-sig")
        cues = map(_json_cue, json.loads(text)) if file.suffix.lower() == ".json" else _timed_blocks(text)
        return tuple((start, end, " ".join(html.unescape(_STYLE.sub("", line)).split())) for start, end, line in cues)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: cannot read subtitles ({error}); use SRT, WebVTT or LongVideoBench's JSON, saved as UTF-8"
        ) from error


def _json_cue(cue: dict[str, Any]) -> Cue:
    if "timestamp" not in cue:
        return clock_seconds(cue["start"]), clock_seconds(cue["end"]), cue["line"]
    start, end = cue["timestamp"]
    return float(start), end if isinstance(end, int | float) else math.inf, cue["text"]


def _timed_blocks(text: str) -> Iterator[Cue]:
    _, *pieces = _TIMING.split(text)
    if not pieces and text.strip() not in ("", "WEBVTT"):
        raise ValueError("no line of the form 00:00:01,000 --> 00:00:02,000")
    for start, end, block in zip(pieces[::3], pieces[1::3], pieces[2::3]):
        # Some files leave no blank line between a cue and the next one's number.
        lines = re.split(r"\n[ \t]*\n|\n\d+[ \t]*\n\Z", block)[0] if block.count("\n") > 2 else block
        yield clock_seconds(start), clock_seconds(end), lines
