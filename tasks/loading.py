"""Load question files, and check that their videos are there."""

import glob
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ..env import Question
from ..errors import InputError
from ..plugins import Plugins, load_plugins, look_up
from ..settings import Count
from .benchmarks import recognise
from .distractors import with_distractors
from .files import read_mapping, read_rows
from .options import AnswerFormat
from .records import ID_FIELDS, questions_from_rows
from .rows import Row, brief, located
from .source import Source

SubtitleUse = Literal["auto", "with", "without"]

READERS: dict[str, Callable[[Path], Iterable[Mapping[str, Any]]]] = {}
"""Users' own readers, which `reader` names. One takes a file or folder, and yields rows of our own format."""

logger = logging.getLogger(__name__)

_PARTS = ("[1-9]_*.json", "*_video.json", "*.parquet", "*/*.parquet")
"""The files of benchmarks that come in parts: MLVU's tasks, Video-MMMU's tracks, and the hub's shards."""
_MAX_MISSING_LISTED = 5
_MAX_CATEGORIES_LISTED = 60


@dataclass(frozen=True, kw_only=True)
class DataConfig(Plugins):
    OF_ONE_FILE = ("answers_file", "max_questions")

    data: str
    """A question file (CSV, JSON, JSON lines or parquet), a quoted glob, or MLVU's or Video-MMMU's folder of them."""
    videos: str | None = None
    """The folder of videos; by default the question file's own."""
    reader: str | None = None
    """The name of a question reader in your plugins. Default: the format is recognised."""
    answer_format: AnswerFormat = "auto"
    """How answers name an option: letter, text, index0 (0 is the first) or index1. auto stops where it is ambiguous."""
    answers_file: str | None = None
    """A JSON object of answers by question id, for a question file that lacks them."""
    subset: str | None = None
    """Keep only these categories, separated by commas: long, duration=long, or public for EgoSchema's 500."""
    skip_missing_videos: bool = False
    """Leave out the questions whose videos are missing, and say how many, instead of stopping."""
    max_questions: Count | None = None
    """Keep only this many questions, from the start."""
    subtitles: SubtitleUse = "auto"
    """Whether subtitles are shown. auto shows those that the file names, so Video-MME runs without."""
    subtitle_dir: str | None = None
    """The folder of subtitles; by default subtitles/ or subtitle/ beside the questions or the videos."""
    hints: bool = False
    """Show VideoEspresso's written evidence with each question."""
    distractors: Annotated[int, Field(ge=0, le=25)] = 0
    """Turn open-ended questions into multiple choice with this many wrong options, taken from other rows."""
    distractor_seed: int = 0
    """Decides which distractors are drawn, and their order."""

    def held_out(self, data: str) -> "DataConfig":
        """Return settings that read another file in the same way, without those that hold for this file alone."""
        return replace(self, data=data, **dict.fromkeys(self.OF_ONE_FILE))

    def load(self) -> list[Question]:
        """Read the questions. No video is opened, and none needs to exist."""
        questions, _left_out = self.load_and_count()
        return questions

    def load_labelled(self, all_videos: bool = True) -> list[Question]:
        """Read questions to learn from. Each must have its answer and, with `all_videos`, its video."""
        questions = self.load()
        hidden = [question.id for question in questions if question.answer is None]
        if hidden:
            raise InputError(
                f"{self.data}: {len(hidden)} questions have no answer, such as {hidden[0]}; use a labelled split"
            )
        if all_videos:
            require_videos(questions)
        return questions

    def load_and_count(self) -> tuple[list[Question], int]:
        """Return the questions, and the number that `skip_missing_videos` left out."""
        load_plugins(self.plugins)
        questions = _read_files(self)
        if self.distractors:
            questions = with_distractors(questions, self.distractors, self.distractor_seed)
        if self.subset:
            questions = _subset(questions, self.subset)
        if self.subtitles == "with" and not any(question.subtitles for question in questions):
            raise InputError(f"{self.data}: found no subtitles for any question; set subtitle_dir to their folder")
        present = _with_videos(questions, self.data) if self.skip_missing_videos else questions
        left_out = len(questions) - len(present)
        questions = present[: self.max_questions]
        hidden = [question.id for question in questions if question.answer is None]
        if hidden:
            logger.warning(
                "%s: %d of %d questions have no answer (%s, …)", self.data, len(hidden), len(questions), hidden[0]
            )
        return questions, left_out


def load_questions(path: str | Path, videos: str | Path | None = None, **settings: Any) -> list[Question]:
    """Read a question file, ours or a benchmark's. `settings` are `DataConfig`'s; bad input raises `InputError`."""
    return DataConfig(data=str(path), videos=None if videos is None else str(videos), **settings).load()


def require_videos(questions: Sequence[Question]) -> None:
    """Raise `InputError` if a video, or a subtitle file in use, is missing."""
    videos = [question.video_path for question in questions]
    remedy = "Set --videos to the folder that holds them, or leave them out with --skip_missing_videos."
    _require_files(videos, "videos", remedy)
    subtitles = [question.subtitles.path for question in questions if question.subtitles]
    remedy = "Set --subtitle_dir to the folder that holds them, or --subtitles without."
    _require_files(subtitles, "subtitle files", remedy)


def _require_files(paths: Sequence[str], kind: str, remedy: str) -> None:
    distinct = dict.fromkeys(paths)
    missing = [path for path in distinct if not os.path.isfile(path)]
    if not missing:
        return
    lines = missing[:_MAX_MISSING_LISTED]
    if len(missing) > len(lines):
        lines.append(f"and {len(missing) - len(lines)} more")
    listing = "".join(f"  {line}\n" for line in lines)
    raise InputError(f"{len(missing)} of {len(distinct)} {kind} are missing:\n{listing}{remedy}")


def _with_videos(questions: Sequence[Question], data: str) -> list[Question]:
    present = [question for question in questions if os.path.isfile(question.video_path)]
    if not present:
        raise InputError(f"{data}: found no video at all, not {questions[0].video_path}; set --videos to their folder")
    left_out = len(questions) - len(present)
    if left_out:
        logger.warning("%s: left out %d of %d questions, whose videos are missing", data, left_out, len(questions))
    return present


def _absolute(path: str) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def _question_files(config: DataConfig) -> list[Path]:
    """Expand `data`, which is a file, a glob or a folder. A user's own reader is given a folder as it is."""
    path = _absolute(config.data)
    if not os.path.exists(path):
        matches = sorted(map(Path, glob.glob(str(path))))
        return matches or [path]  # Reading the missing path raises the error that names it.
    if config.reader or not os.path.isdir(path):
        return [path]
    for pattern in _PARTS:
        parts = sorted(path.glob(pattern))
        if parts:
            return parts
    raise InputError(f"{config.data} is a folder; name the question file in it, or several with a quoted glob")


def _source(path: Path, config: DataConfig) -> Source:
    own_folder = path if path.is_dir() else path.parent
    return Source(
        path=path,
        videos=_absolute(config.videos) if config.videos else own_folder,
        subtitle_dir=_absolute(config.subtitle_dir) if config.subtitle_dir else None,
        hints=config.hints,
    )


def _read_files(config: DataConfig) -> list[Question]:
    answers = read_mapping(_absolute(config.answers_file)) if config.answers_file else {}
    place_of_id: dict[str, str] = {}
    questions = []
    for path in _question_files(config):
        source = _source(path, config)
        rows = _rows_in_our_format(source, config, answers)
        for (place, _), question in zip(rows, questions_from_rows(rows, source.videos)):
            if question.id in place_of_id:
                earlier_place = place_of_id[question.id]
                raise InputError(f"{place}: id {brief(question.id)} is also at {earlier_place}; make ids unique")
            place_of_id[question.id] = place
            questions.append(question)
    if answers and answers.keys().isdisjoint(place_of_id):
        raise InputError(f"{config.answers_file}: its keys match no question; use ids like {questions[0].id!r}")
    return questions


def _rows_in_our_format(source: Source, config: DataConfig, answers: dict[str, Any]) -> list[tuple[str, Row]]:
    """Read a file's rows, map a benchmark's fields onto ours, and apply the settings."""
    rows = list(_plugin_rows(source.path, config.reader) if config.reader else read_rows(source.path))
    if not rows:
        raise InputError(f"{source.path}: holds no questions; check that it is the right file")
    recognised = None if config.reader else recognise([row for _, row in rows])
    for number, (place, row) in enumerate(rows, 1):
        with located(place):
            row["id"] = row.text(*ID_FIELDS, "_key") or f"{source.path.stem}_{number}"
            # This is decided before the mapper runs, because a mapper may add subtitles that the file does not name.
            show_subtitles = _shows_subtitles(row, config.subtitles)
            if recognised:
                benchmark, mapper = recognised
                row.update(mapper(row, source))
                row["benchmark"] = benchmark
            subtitle_name = row.text("subtitle_path").replace("\\", "/")
            row["subtitle_path"] = str(source.subtitle(subtitle_name)) if show_subtitles and subtitle_name else None
            if row["id"] in answers:
                row["answer"] = answers[row["id"]]
            if config.answer_format != "auto":
                row["answer_format"] = config.answer_format
    return rows


def _shows_subtitles(row: Row, use: SubtitleUse) -> bool:
    if use == "auto":
        return bool(row.text("subtitle_path"))
    return use == "with"


def _plugin_rows(path: Path, reader: str) -> Iterable[tuple[str, Row]]:
    read = look_up(READERS, "reader", reader)
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    for number, row in enumerate(read(path), 1):
        place = f"{path}, row {number} of reader {reader}"
        with located(place):
            if not isinstance(row, Mapping):
                raise InputError(f"got {brief(row)}; yield a dict with video_path, question, options and answer")
            yield place, Row.of(row.items())


def _subset(questions: Sequence[Question], subset: str) -> list[Question]:
    wanted = {name.strip().casefold() for name in subset.split(",")}
    unknown = wanted.difference(*map(_category_names, questions))
    if unknown:
        known = sorted({"=".join(pair) for question in questions for pair in question.categories})
        listing = ", ".join(known[:_MAX_CATEGORIES_LISTED]) or "none"
        raise InputError(f"subset {min(unknown)!r} matches no question; the categories: {listing}")
    return [question for question in questions if wanted & _category_names(question)]


def _category_names(question: Question) -> set[str]:
    """Return the names by which `subset` can select the question, such as long and duration=long."""
    names = set()
    for dimension, value in question.categories:
        names.add(value.casefold())
        names.add(f"{dimension}={value}".casefold())
    return names
