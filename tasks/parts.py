"""Which files an entry of `data` stands for. A set may come in parts, of which only some belong together."""

import glob
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..env import Question
from ..errors import InputError
from .benchmarks import MMMU_TRACK, MVBENCH_FOLDERS

_TASK_FILES = ("[1-9]_*.json", "*_video.json")
"""MLVU's tasks, and Video-MMMU's tracks."""
_SPLIT = re.compile(r"(?<![a-z])(?:train|validation|valid|val|dev|test)(?![a-z])")
_SHARD = re.compile(r"-\d+-of-\d+.*")


def absolute(path: str) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def question_files(entry: str, has_reader: bool) -> list[Path]:
    """Expand a file, a glob or a folder. A user's own reader is given a folder as it is."""
    path = absolute(entry)
    if not os.path.exists(path):
        # Only what the user typed is a pattern. The working directory may have brackets in its name.
        matches = sorted(map(absolute, glob.glob(os.path.expanduser(entry))))
        return matches or [path]  # Reading the missing path raises the error that names it.
    if has_reader or not os.path.isdir(path):
        return [path]
    for pattern in _TASK_FILES:
        if tasks := _visible(path, pattern):
            return tasks
    if tasks := [file for file in _visible(path, "*.json") if file.stem in MVBENCH_FOLDERS]:
        return tasks
    shards = _visible(path, "*.parquet") or _visible(path, "*/*.parquet")
    if not shards:
        raise InputError(f"{entry} is a folder; name the question files in it, or give a quoted glob")
    folders = sorted({shard.parent.name for shard in shards})
    if len(folders) > 1 and not all(MMMU_TRACK.fullmatch(name.lower()) for name in folders):
        raise _which_part(entry, [os.path.join(entry, name) for name in folders])
    return shards


def require_one_split(entry: str, questions_of: Mapping[Path, Sequence[Question]]) -> None:
    """Refuse a folder in which several splits have answers. One whose answers are hidden changes no score."""
    folder = absolute(entry)
    if not folder.is_dir():
        return
    patterns = {}
    for path, questions in questions_of.items():
        split = _SPLIT.search(path.stem.lower())
        if split and path.suffix == ".parquet" and any(question.answer is not None for question in questions):
            patterns[split[0]] = path.with_name(_SHARD.sub("-*", path.name)).relative_to(folder)
    if len(patterns) > 1:
        raise _which_part(entry, [os.path.join(entry, pattern) for pattern in patterns.values()])


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Name each path by its stem, with a number if several share it. A folder's name could change when it moves."""
    totals = Counter(path.stem for path in paths)
    seen: Counter[str] = Counter()
    names = []
    for path in paths:
        seen[path.stem] += 1
        names.append(f"{path.stem}#{seen[path.stem]}" if totals[path.stem] > 1 else path.stem)
    return names


def _visible(folder: Path, pattern: str) -> list[Path]:
    """Hidden files include the `._train.parquet` that macOS leaves in an archive."""
    return sorted(folder / name for name in glob.glob(pattern, root_dir=folder))


def _which_part(entry: str, parts: Sequence[str]) -> InputError:
    listing = "".join(f"\n  {part}" for part in parts)
    return InputError(f"{entry} holds {len(parts)} parts; name the one that you mean, or several to mix them:{listing}")
