"""Find the video that a row names, and check that the questions' videos are there."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..env import Question
from ..errors import InputError, printable
from ..progress import progress
from ..video.folders import PICTURE_SUFFIXES, is_video
from .fields import fields_of
from .rows import Row, as_nested, brief, is_filled

_VIDEO_SUFFIXES = (".mp4", ".mkv", ".webm", ".avi", ".mov", ".MP4", ".MOV")
_KNOWN_SUFFIXES = _VIDEO_SUFFIXES + PICTURE_SUFFIXES
_URL = re.compile(r"[A-Za-z][\w+.-]+://")
_NEEDS_TIDYING = re.compile(r"\\|//|/\./|/\.?$|^\.$|:")
"""What `pathlib` or `local_path` would change. Joining the other names as text is many times as fast."""
_NAME_KEYS = ("video", "image", "path", "video_path", "url")
_SAMPLING = re.compile(r"type|nframes|\w*fps|\w+_frames|\w+_pixels|resized_\w+|detail")
"""Another trainer's settings for its frames. Our agent chooses its own."""
_MAX_MISSING_LISTED = 5


def unwrap_media(row: Row) -> None:
    """Replace a list of one video, or an object such as {"video": …, "video_start": 3}, by its name and fields."""
    fields = fields_of(tuple(row))
    for name in fields.videos + fields.images:
        if not isinstance(row[name], str) or row[name].startswith(("[", "{")):
            _unwrap(row, name)


def _unwrap(row: Row, name: str) -> None:
    value: Any = as_nested(row[name])
    if isinstance(value, list | tuple):
        if len(value) > 1:
            raise InputError(
                f"{name} lists {len(value)} files, and a question is about one video; "
                "if they are its frames, give their folder"
            )
        value = value[0] if value else None
    if isinstance(value, dict):
        if is_filled(value.get("bytes")):
            raise InputError(f"{name} holds a file's bytes; save them as a file, and give its path")
        details = Row.of(value)
        name_key = next((key for key in _NAME_KEYS if details.first(key)), _NAME_KEYS[0])
        value = details.pop(name_key, None)
        row.update((key, each) for key, each in details.items() if is_filled(each) and not _SAMPLING.fullmatch(key))
        if isinstance(value, list):
            row[name] = value
            return _unwrap(row, name)
    row[name] = value


def local_path(name: str, root: str) -> str:
    """Return the absolute path of a name that may be relative to `root`, which is absolute."""
    if not _NEEDS_TIDYING.search(name):
        return name if name.startswith("/") else f"{root.removesuffix('/')}/{name.removeprefix('./')}"
    name = name.removeprefix("file://")
    if _URL.match(name):
        raise InputError(f"{brief(name)} is a URL, and nothing is fetched; download it and give the file's path")
    # A question file that was written on Windows separates folders with backslashes.
    if "\\" in name and not os.path.exists(os.path.join(root, name)):
        name = name.replace("\\", "/")
    return str(Path(root, name))


def video_path(name: str, root: str) -> str:
    """Find a video or a folder of frames. Where the question file gives only a video's id, its suffix is added."""
    path = local_path(name, root)
    if path.endswith(_KNOWN_SUFFIXES) or os.path.isfile(path):
        return path
    for candidate in (*(path + suffix for suffix in _VIDEO_SUFFIXES), path):
        if os.path.exists(candidate):
            return candidate
    return path if os.path.splitext(path)[1] else f"{path}.mp4"


def require_videos(questions: Sequence[Question]) -> None:
    """Raise `InputError` if a video, or a subtitle file in use, is missing."""
    videos = [question.video_path for question in questions]
    remedy = "Set --videos to the folder that holds them, or leave them out with --skip_missing_videos."
    _require_files(videos, is_video, "videos", remedy)
    subtitles = [question.subtitles.path for question in questions if question.subtitles]
    remedy = "Set --subtitle_dir to the folder that holds them, or --subtitles without."
    _require_files(subtitles, os.path.isfile, "subtitle files", remedy)


def with_videos(questions: Sequence[Question]) -> list[Question]:
    """Return the questions whose videos are there."""
    missing = set(_missing([question.video_path for question in questions], is_video, "videos"))
    return [question for question in questions if question.video_path not in missing]


def _missing(paths: Sequence[str], exists: Callable[[str], bool], kind: str) -> list[str]:
    return [path for path in progress(dict.fromkeys(paths), f"Looking for {kind}", "file") if not exists(path)]


def _require_files(paths: Sequence[str], exists: Callable[[str], bool], kind: str, remedy: str) -> None:
    missing = _missing(paths, exists, kind)
    if not missing:
        return
    lines = [printable(path) for path in missing[:_MAX_MISSING_LISTED]]
    if len(missing) > len(lines):
        lines.append(f"and {len(missing) - len(lines)} more")
    listing = "".join(f"  {line}\n" for line in lines)
    raise InputError(f"{len(missing)} of {len(set(paths))} {kind} are missing:\n{listing}{remedy}")
