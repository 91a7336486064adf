"""Subtitles, read when they are first asked for. pysubs2 parses every format but LongVideoBench's JSON."""

import html
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pysubs2

from ..errors import InputError
from .clock import seconds_of
from .errors import VideoError
from .version import FileVersion, file_version

Cue = tuple[float, float, str]
"""Start and end in seconds, and the text."""

_MAX_MIB = 64
_BREAK = "\0"
"""It stands for a blank line while pysubs2 parses."""
_LINE_END = re.compile(r"\r\r\n|\r\n?")
"""A file whose line ends were converted for Windows twice has the first form."""
_STYLE = re.compile(r"</?(?:font|ruby|rt|lang|[bcisuv])\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)
_COMMENT = re.compile(r"\s*NOTE\s")
_TIMING = re.compile(r"\s*-?\d+:\d.*-+ ?>\s*-?\d+:\d")


class SubtitleError(InputError, VideoError):
    """A subtitle file cannot be read. Like an unreadable video, it fails only the questions that need it."""


@dataclass(frozen=True)
class Subtitles:
    path: str
    offset_s: float = 0.0
    """The time in the subtitle file at which the video file starts."""

    def cues(self) -> tuple[Cue, ...]:
        """Every cue, timed as in the file. Raises `SubtitleError` if the file cannot be read."""
        return _read(self.path, file_version(self.path))

    def at(self, time_s: float) -> str:
        """Return the text on screen at a time in the video file."""
        time_s += self.offset_s
        texts = [text for start, end, text in self.cues() if start <= time_s < end and text]
        distinct_texts = dict.fromkeys(texts)
        return " ".join(distinct_texts)


@lru_cache(maxsize=256)
def _read(path: str, version: FileVersion | None) -> tuple[Cue, ...]:
    """`version` is only part of the cache's key, so that a rewritten file is read again."""
    file = Path(path)
    try:
        if not file.is_file() or file.stat().st_size > _MAX_MIB * 2**20:
            raise ValueError(f"expected a file of at most {_MAX_MIB} MiB")
        text = _LINE_END.sub("\n", file.read_bytes().decode("utf-8-sig"))
        is_json = file.suffix.lower() == ".json"
        cues = _json_cues(text) if is_json else _parsed_cues(text)
        return tuple((start, end, _plain_text(markup)) for start, end, markup in cues)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SyntaxError, pysubs2.Pysubs2Error) as error:
        remedy = "use SRT, WebVTT, ASS or LongVideoBench's JSON, saved as UTF-8"
        raise SubtitleError(f"{path}: cannot read subtitles ({error}); {remedy}") from error


def _plain_text(markup: str) -> str:
    """Remove style tags and HTML escapes, and put the text on one line."""
    text = html.unescape(_STYLE.sub("", markup))
    return " ".join(text.split())


def _json_cues(text: str) -> Iterator[Cue]:
    for number, cue in enumerate(json.loads(text), 1):
        try:
            start, end, line = _json_cue(cue)
            if not (math.isfinite(start) and isinstance(line, str)):
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"cue {number} needs a start, an end and a line, or a timestamp and a text") from error
        yield start, end, line


def _json_cue(cue: dict[str, Any]) -> Cue:
    """Read a cue in either of LongVideoBench's two forms."""
    if "timestamp" not in cue:
        return seconds_of(cue["start"]), seconds_of(cue["end"]), cue["line"]
    start, end = cue["timestamp"]
    return float(start), math.inf if end is None else float(end), cue["text"]


def _parsed_cues(text: str) -> Iterator[Cue]:
    if not text.strip():
        return
    kind = pysubs2.formats.autodetect_format(text)
    if kind not in ("srt", "vtt"):
        for event in pysubs2.SSAFile.from_string(text, kind).get_text_events():
            yield event.start / 1000, event.end / 1000, event.plaintext
        return
    # pysubs2 takes all up to the next cue's times for text, less any number at its end, such as a year. Marking the
    # blank lines keeps that number, and shows where the text ends.
    lines = [line if line.strip() else _BREAK for line in [*text.split("\n"), ""]]
    events = pysubs2.SSAFile.from_string("\n".join(lines), kind, keep_html_tags=True)
    if len(events) < sum(1 for line in lines if _TIMING.match(line)):
        raise ValueError(_first_skipped_timing(lines, kind))
    for event in events:
        yield event.start / 1000, event.end / 1000, _shown_text(event.text)


def _shown_text(up_to_next_cue: str) -> str:
    """Leave out WebVTT's comments, and the next cue's name, which follows the last blank line."""
    first, *later = up_to_next_cue.replace("\\N", "\n").split(_BREAK)
    continued = [block for block in later[:-1] if not _COMMENT.match(block)]
    return " ".join([first, *continued])


def _first_skipped_timing(lines: list[str], kind: str) -> str:
    """pysubs2 would silently add a cue whose times it cannot read to the text of the one before."""
    timings = ((number, line) for number, line in enumerate(lines, 1) if _TIMING.match(line))
    number, line = next((number, line) for number, line in timings if not pysubs2.SSAFile.from_string(line, kind))
    example = "00:00:01,000" if kind == "srt" else "00:00:01.000"
    return f"line {number} has the times {line.strip()[:40]!r}, which must be written like {example}"
