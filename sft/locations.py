"""Where a dialogue's video and subtitles are, after the project has moved or when the user names another folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..video.folders import is_video

_SAMPLE = 64
"""Videos that are looked for, to learn how a folder is laid out."""


def find_file(folder: str, recorded: str, relative: str | None) -> str:
    """The file at its old distance from the dialogues in `folder`, as in a moved project, or else at its old path."""
    if relative:
        nearby = os.path.normpath(os.path.join(folder, relative))
        if os.path.exists(nearby):
            return nearby
    return os.path.join(folder, recorded)


def folder_replaced_by(videos: str, paths: Sequence[str]) -> str:
    """The folder above `paths` that `videos` stands for, which is the one that makes the most of them exist.

    One folder is chosen for all. Were each video sought by its name alone, a missing `a/1.mp4` could become `1.mp4`.
    """
    sample = paths[:: len(paths) // _SAMPLE + 1]
    common = Path(os.path.commonpath({os.path.dirname(os.path.normpath(path)) for path in paths}))
    # Of equally good folders the highest wins, as it matches the longest part of each path.
    candidates = [str(folder) for folder in (*reversed(common.parents), common)]
    found = {old: sum(is_video(moved(path, old, videos)) for path in sample) for old in candidates}
    best = max(candidates, key=lambda old: found[old])
    if not found[best]:
        name = os.path.relpath(sample[0], common)
        raise InputError(f"{videos} holds none of the dialogues' videos, such as {name}; set --videos to their folder")
    return best


def moved(path: str, old_folder: str, new_folder: str) -> str:
    return os.path.normpath(os.path.join(new_folder, os.path.relpath(path, old_folder)))
