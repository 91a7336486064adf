"""Tools that are called in JSON, as Qwen writes it: LensWalk's `scan`, `focus` and `stitch`, and `crop`."""

import json
import math
from abc import ABC, abstractmethod
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .config import EnvConfig
from .observation import Frame, Look
from .protocol import TOOL_CALL, Invalid
from .spacing import TICKS_PER_S, seconds_pattern, shares, spaced, ticks
from .state import State

MAX_SLICES = 12
MAX_SEGMENTS = 8
_MIN_CROP_PIXELS = 8
_MAX_CROP_ASPECT = 16
_COMPACT_JSON = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

Seconds = Annotated[float, Field(ge=0, le=1e9)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Segment(Arguments):
    start_s: Seconds
    end_s: Seconds
    fps: Annotated[float, Field(gt=0, le=1e3)] | None = None


class Query(Arguments):
    query: str = ""
    """What an observer is asked about the frames."""


class Counted(Query):
    frames: Annotated[int, Field(ge=1)] | None = None


class FocusArguments(Counted, Segment):
    pass


class ScanArguments(FocusArguments):
    slices: Annotated[int, Field(ge=1, le=MAX_SLICES)] = 6


class StitchArguments(Counted):
    segments: Annotated[list[Segment], Field(min_length=1, max_length=MAX_SEGMENTS)]


class CropArguments(Query):
    time_s: Seconds
    box: Annotated[list[Fraction], Field(min_length=4, max_length=4)]


class BadArgumentError(Exception):
    """Its message goes back to the policy."""


class JsonTool(ABC):
    """A subclass needs `name`, `purpose`, `arguments` and `look`. Its prompt and grammar follow from those."""

    tag = TOOL_CALL
    purpose: ClassVar[str]
    """Continues the sentence that the name begins."""
    name: ClassVar[str]
    arguments: ClassVar[type[Query]]

    def __init__(self, config: EnvConfig) -> None:
        self.config = config

    @property
    def budget(self) -> int:
        """Most frames in one call."""
        return 8

    @abstractmethod
    def look(self, arguments: Any, state: State) -> list[list[Frame]]:
        """The frames of each observation. May raise `BadArgumentError`."""

    def description(self) -> str:
        return f"{self.name} {self.purpose}."

    def fields(self, seconds: str) -> tuple[str, str | None]:
        """The arguments before `query`, as the instructions show them and in Lark, where `seconds` matches a time.

        With no Lark, the JSON schema constrains them, which bounds them less tightly.
        """
        shown = {key: each.description or key for key, each in self.arguments.model_fields.items() if key != "query"}
        return ", ".join(f'"{key}": {text}' for key, text in shown.items()), None

    def usage(self) -> str:
        query = ', "query": "what to look for"' if self.config.observer else ""
        return f'{{"name": "{self.name}", "arguments": {{{self.fields("")[0]}{query}}}}}'

    def function(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description(), "parameters": _schema(self.arguments)}

    def limit(self, state: State) -> int:
        return min(self.budget, state.affordable)

    def status(self, state: State) -> str:
        binding = self.config.max_frames or state.affordable < self.budget
        return f"Frames left for the episode: {state.affordable}.\n" if binding else ""

    def grammar(self, state: State) -> str:
        fields = self.fields(f"/{seconds_pattern(state.timeline.duration_s)}/")[1]
        query = f"{_key('query')} {_text(chr(34))} query {_text(chr(34))}" if self.config.observer else ""
        arguments = self._schema_grammar() if fields is None else f'"{{" {fields} {query} "}}"'
        opening = _text(f'{{"name": "{self.name}", "arguments": ')
        return f'gap {opening} {arguments} "}}" gap'

    def _schema_grammar(self) -> str:
        schema = _schema(self.arguments)
        properties = {key: each for key, each in schema["properties"].items() if key != "query"}
        if self.config.observer:
            properties["query"] = {"type": "string", "maxLength": self.config.max_new_tokens // 3}
        return f"%json {json.dumps(schema | {'properties': properties, 'x-guidance': _COMPACT_JSON})}"

    def run(self, argument: str, state: State) -> list[Look] | Invalid:
        try:
            arguments: Any = self.arguments.model_validate_json(argument)
            looks = [Look(tuple(frames), arguments.query) for frames in self.look(arguments, state)]
            times = [frame.time_s for look in looks for frame in look.frames]
            if not (looks and all(look.frames for look in looks) and len(times) <= self.limit(state)):
                raise BadArgumentError(f"the arguments must give 1 to {self.limit(state)} frames, not {len(times)}")
            if not all(0 <= time_s < state.timeline.duration_s for time_s in times):
                raise BadArgumentError(f"frames must lie before the video's end at {state.timeline.duration_s:g} s")
            return looks
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))[:40]}: {first['msg']}"
        except BadArgumentError as error:
            problem = str(error)
        return Invalid("bad_arguments", f"In your call of {self.name}, {problem}.")


class _Sampling(JsonTool):
    """Samples stretches of time. Where a rate and a number of frames disagree, the stricter holds."""

    default_fps: ClassVar[float]
    default_budgets: ClassVar[tuple[int, int]]
    """With an observer, as in the paper, and without one."""

    @property
    def budget(self) -> int:
        return getattr(self.config, f"{self.name}_frames") or self.default_budgets[not self.config.observer]

    def description(self) -> str:
        return (
            f'{super().description()} It takes {self.default_fps:g} frames a second unless you add "fps" or a '
            f'number of "frames", and at most {self.budget} frames.'
        )

    def sample(self, segments: list[Segment], frames: int | None, state: State) -> list[Frame]:
        spans = [_span(segment, state) for segment in segments]
        # A number of frames overrides the default rate. It is then shared by length.
        rates = [segment.fps or (TICKS_PER_S if frames else self.default_fps) for segment in segments]
        wanted = [min(len(span), max(1, int(len(span) * fps / TICKS_PER_S + 1e-9))) for span, fps in zip(spans, rates)]
        limit = min(self.limit(state), frames or self.budget)
        if limit < len(spans):
            raise BadArgumentError(f"each segment needs a frame, and this call has only {limit}")
        times = [time_s for span, count in zip(spans, shares(wanted, limit)) for time_s in spaced(span, count)]
        return [Frame(state.timeline.video, time_s) for time_s in times]


class Focus(_Sampling):
    name, arguments, default_fps, default_budgets = "focus", FocusArguments, 1.0, (32, 8)
    purpose = "looks closely at one stretch"

    def fields(self, seconds: str) -> tuple[str, str]:
        return _SEGMENT, f"{_segment(seconds)} {_FRAMES}"

    def look(self, arguments: FocusArguments, state: State) -> list[list[Frame]]:
        return [self.sample([arguments], arguments.frames, state)]


class Scan(_Sampling):
    name, arguments, default_fps, default_budgets = "scan", ScanArguments, 0.25, (180, 16)
    purpose = "searches a long stretch for cues"

    def fields(self, seconds: str) -> tuple[str, str]:
        if not self.config.observer:
            return _SEGMENT, f"{_segment(seconds)} {_FRAMES}"
        slices = f"{_key('slices')} /{'|'.join(map(str, range(1, MAX_SLICES + 1)))}/"
        return f'{_SEGMENT}, "slices": 1 to {MAX_SLICES} parts', f"{_segment(seconds)} {_FRAMES} {slices}"

    def look(self, arguments: ScanArguments, state: State) -> list[list[Frame]]:
        frames = self.sample([arguments], arguments.frames, state)
        slices = min(arguments.slices, len(frames))
        return [frames[i * len(frames) // slices : (i + 1) * len(frames) // slices] for i in range(slices)]


class Stitch(_Sampling):
    name, arguments, default_fps, default_budgets = "stitch", StitchArguments, 1.0, (128, 12)
    purpose = f"compares up to {MAX_SEGMENTS} separate segments in one look"

    def fields(self, seconds: str) -> tuple[str, str]:
        one = f'"{{" {_segment(seconds)} "}}"'
        segments = f'{_key("segments", "")} "[" {one} (", " {one}){{0,{MAX_SEGMENTS - 1}}} "]"'
        return f'"segments": [{{{_SEGMENT}}}, ...]', f"{segments} {_FRAMES}"

    def look(self, arguments: StitchArguments, state: State) -> list[list[Frame]]:
        return [self.sample(arguments.segments, arguments.frames, state)]


class Crop(JsonTool):
    name, arguments = "crop", CropArguments
    purpose = "shows part of one frame in full detail. The box is in fractions of the frame, from its top left"

    @property
    def budget(self) -> int:
        return 1

    def fields(self, seconds: str) -> tuple[str, str]:
        edge = "/0(\\.[0-9]{1,3})?|1(\\.0)?/"
        lark = f'{_key("time_s", "")} {seconds} {_key("box")} "[" {edge} (", " {edge}){{3,3}} "]"'
        return '"time_s": seconds, "box": [left, top, right, bottom]', lark

    def look(self, arguments: CropArguments, state: State) -> list[list[Frame]]:
        video, duration_s = state.timeline.video, state.timeline.duration_s
        if arguments.time_s > duration_s:
            raise BadArgumentError(f"time_s is past the video's end at {duration_s:g} s")
        tick = min(round(arguments.time_s * TICKS_PER_S), ticks(0, duration_s)[-1])
        left, top, right, bottom = (round(edge * side) for edge, side in zip(arguments.box, video.size * 2))
        short, long = sorted((right - left, bottom - top))
        if short <= 0:
            raise BadArgumentError("box needs left less than right, and top less than bottom")
        if short < max(_MIN_CROP_PIXELS, math.ceil(long / _MAX_CROP_ASPECT)):
            raise BadArgumentError("box is too narrow")
        return [[Frame(video, tick / TICKS_PER_S, (left, top, right, bottom))]]


@cache
def _schema(arguments: type[Arguments]) -> dict[str, Any]:
    return arguments.model_json_schema()


def _span(segment: Segment, state: State) -> range:
    """An end past the video's is taken to mean its end."""
    duration_s = state.timeline.duration_s
    if not (span := ticks(segment.start_s, min(segment.end_s, duration_s))):
        raise BadArgumentError(f"start_s must come before end_s, and before the video's end at {duration_s:g} s")
    return span


def _text(text: str) -> str:
    """Lark writes literal text as JSON does."""
    return json.dumps(text)


def _key(name: str, before: str = ", ") -> str:
    return _text(f'{before}"{name}": ')


def _segment(seconds: str) -> str:
    rate = "/[1-9][0-9]?(\\.[0-9])?|0\\.(0?[1-9]|[1-9][0-9])/"
    return f"{_key('start_s', '')} {seconds} {_key('end_s')} {seconds} ({_key('fps')} {rate})?"


_SEGMENT = '"start_s": seconds, "end_s": seconds'
_FRAMES = f"({_key('frames')} /[1-9][0-9]{{0,2}}/)?"
