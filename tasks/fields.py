"""The names that people give to a question's fields, and which fields of a row are not read."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..env.question import TIME
from .options import OPTION_FIELDS, option_columns
from .rows import as_nested, field_name

ID_FIELDS = ("id", "question_id", "qid", "uid")
QUESTION_FIELDS = ("question", "problem", "prompt")
VIDEO_FIELDS = (
    "video_path",
    "video_path_abs",
    "video",
    "videos",
    "video_file",
    "video_filename",
    "video_name",
    "video_id",
    "path",
)
IMAGE_FIELDS = ("image", "images", "image_path")
ANSWER_FIELDS = (
    "answer",
    "answers",
    "golden_answer",
    "correct_answer",
    "correct_choice",
    "answer_index",
    "answer_idx",
    "answer_id",
    "label",
    "ground_truth",
    "solution",
)
_OTHER_ANSWER_FIELDS = ("other_answers", "additional_ref_answer")
_CATEGORY_FIELDS = ("category", "question_type", "task", "type")
_EVIDENCE_FIELDS = ("evidence", "glue", "clue_intervals")
_RARE_FIELDS = ("hint", "subtitle_path", "subtitle_offset_s", "usable_duration_s", "frame_rate")
_OTHER_FIELDS = ("benchmark", "categories", "clip", "evidence_clock", "answer_format", "verbatim")

_BOUND = r"(?:(?:video|clip|segment|time|t)_?)?(?:{})(?:_?time(?:stamp)?)?(?:_?\(?(?:s|secs?|seconds?)\)?)?"
_START = re.compile(_BOUND.format("start|begin"))
_END = re.compile(_BOUND.format("end|stop"))

_DESCRIPTIVE = re.compile(
    r"_.*|unnamed:_\d+|index|split|url|youtube_url|source|data_source|dataset|width|height|fps|frame_count|"
    r"(?:video_)?(?:duration|length)|reasoning|rationale|explanation|process|notes?|comments?|accurate_(?:start|end)"
)
"""Fields that describe a question, and would not change it."""
_ABOUT_TIME = re.compile(
    r"(?:.*_)?(?:start|begin|end|stop)(?:_.*|frame|ms)?|"
    r"(?:(?:video|clip|relevant|temporal|gt|answer|frame)_?)?(?:time_?)?"
    r"(?:stamp|span|range|interval|window|segment|bound|moment)s?|"
    r"(?:time_)?(?:from|to)(?:_.*)?|in|out|t[012]|onset|offset|"
    r"times?|ts|timecode|realtime|time_reference|(?:query|question)_time"
)
_LENGTH = re.compile(r"(?:(?:clip|segment)_?)?(?:duration|length)(?:_.*)?")
_TIMES = re.compile(rf"[\[\s]*{TIME.pattern}(?:[\[\]\s,.]*(?:(?:-|to)\s*)?(?<![0-9]){TIME.pattern})?[\]\s.s]*")


@dataclass(frozen=True, kw_only=True)
class Fields:
    """Which of a row's fields hold what, in order of precedence. A file's rows share this, so it is found once."""

    ids: tuple[str, ...]
    questions: tuple[str, ...]
    videos: tuple[str, ...]
    images: tuple[str, ...]
    option_columns: tuple[str, ...]
    answers: tuple[str, ...]
    other_answers: tuple[str, ...]
    categories: tuple[str, ...]
    evidence: tuple[str, ...]
    starts: tuple[str, ...]
    ends: tuple[str, ...]
    lengths: tuple[str, ...]
    """Those that may say how long the clip is, if the row has a field for its start and none for its end."""
    has_rare: bool
    """Whether it has any of `_RARE_FIELDS`."""
    unread: tuple[str, ...]
    """Those that are neither read nor known to be only descriptive."""


@lru_cache(maxsize=1024)
def fields_of(names: tuple[str, ...]) -> Fields:
    def among(aliases: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(alias for alias in aliases if alias in names)

    found = {
        "ids": among(ID_FIELDS),
        "questions": among(QUESTION_FIELDS),
        "videos": among(VIDEO_FIELDS),
        "images": among(IMAGE_FIELDS),
        "option_columns": option_columns(names),
        "answers": among(ANSWER_FIELDS),
        "other_answers": among(_OTHER_ANSWER_FIELDS),
        "categories": among(_CATEGORY_FIELDS),
        "evidence": among(_EVIDENCE_FIELDS),
        "starts": tuple(filter(_START.fullmatch, names)),
        "ends": tuple(filter(_END.fullmatch, names)),
    }
    read = {*OPTION_FIELDS, *_RARE_FIELDS, *_OTHER_FIELDS}.union(*found.values())
    read.difference_update(found["questions"][1:])
    unread = tuple(name for name in names if name not in read and not _DESCRIPTIVE.fullmatch(name))
    lengths = tuple(filter(_LENGTH.fullmatch, names)) if found["starts"] and not found["ends"] else ()
    return Fields(**found, lengths=lengths, has_rare=bool(among(_RARE_FIELDS)), unread=unread)


def may_bound_the_video(name: str, value: Any) -> bool:
    """Whether an unread field holds a time or a span, which might be the clip, the evidence or neither."""
    value = as_nested(value)
    if not _ABOUT_TIME.fullmatch(name):
        inner = value.items() if isinstance(value, dict) else ()
        return any(may_bound_the_video(field_name(str(key)), each) for key, each in inner)
    while isinstance(value, list | tuple | dict) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return _TIMES.fullmatch(str(value).strip()) is not None
