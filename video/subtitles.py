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
_END_OF_CUE = re.compile(r"\n[ \t]*\n|\n\d+[ \t]*\n\Z")
"""A blank line, or else the next cue's number: some files leave no blank line before it."""
_STYLE = re.compile(r"</?(?:font|[bciuv])\b[^<>]*>|<[\d:.]+>", re.IGNORECASE)
_MAX_MIB = 64


@dataclass(frozen=True)
class Subtitles:
    path: str
    offset_s: float = 0.0
    """The time in the subtitle file at which the video starts."""

    def cues(self) -> tuple[Cue, ...]:
        """Every cue, timed as in the file. Raises `InputError` if the file cannot be read."""
        return _read(self.path)

    def at(self, time_s: float) -> str:
        """Return the text on screen at a time in the video."""
        time_s += self.offset_s
        texts = [text for start, end, text in self.cues() if start <= time_s < end and text]
        distinct_texts = dict.fromkeys(texts)
        return " ".join(distinct_texts)


def clock_seconds(clock: str) -> float:
    """Convert a time that matches `CLOCK` to seconds."""
    parts = clock.replace(",", ".").split(":")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))


@lru_cache(maxsize=256)
def _read(path: str) -> tuple[Cue, ...]:
    file = Path(path)
    try:
        if not file.is_file() or file.stat().st_size > _MAX_MIB * 2**20:
            raise ValueError(f"expected a file of at most {_MAX_MIB} MiB")
        text = file.read_text(encoding="utf-8-sig")
        is_json = file.suffix.lower() == ".json"
        cues = map(_json_cue, json.loads(text)) if is_json else _srt_or_vtt_cues(text)
        return tuple((start, end, _plain_text(markup)) for start, end, markup in cues)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: cannot read subtitles ({error}); use SRT, WebVTT or LongVideoBench's JSON, saved as UTF-8"
        ) from error


def _plain_text(markup: str) -> str:
    """Remove style tags and HTML escapes, and put the text on one line."""
    text = html.unescape(_STYLE.sub("", markup))
    return " ".join(text.split())


def _json_cue(cue: dict[str, Any]) -> Cue:
    """Read a cue in either of LongVideoBench's two forms."""
    if "timestamp" not in cue:
        return clock_seconds(cue["start"]), clock_seconds(cue["end"]), cue["line"]
    start, end = cue["timestamp"]
    if not isinstance(end, int | float):
        end = math.inf
    return float(start), end, cue["text"]


def _srt_or_vtt_cues(text: str) -> Iterator[Cue]:
    # After the header, the split gives three pieces for each cue: its start, its end, and all up to the next timing.
    _header, *pieces = _TIMING.split(text)
    if not pieces and text.strip() not in ("", "WEBVTT"):
        raise ValueError("no line of the form 00:00:01,000 --> 00:00:02,000")
    for start, end, block in zip(pieces[::3], pieces[1::3], pieces[2::3]):
        has_several_lines = block.count("\n") > 2
        cue_text = _END_OF_CUE.split(block)[0] if has_several_lines else block
        yield clock_seconds(start), clock_seconds(end), cue_text
