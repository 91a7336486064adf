"""A question as the JSON object that runs store, and that loads again to the same question."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..env import Question
from ..errors import InputError
from ..files import whole_file
from ..progress import progress
from .drafts import draft_of
from .fields import ID_FIELDS
from .rows import Row, brief


def question_from_record(record: Mapping[str, Any], root: Path) -> Question:
    """Read one record, whose relative paths start at `root`."""
    row = Row.of(record)
    try:
        draft = draft_of(row, str(root.absolute()))
        return draft.question(draft.readings.keys())
    except InputError as error:
        raise InputError(f"question {brief(row.first(*ID_FIELDS))}: {error}") from error


def question_record(question: Question) -> dict[str, Any]:
    """Return the JSON object that loads again to `question`."""
    record = {
        "id": question.id,
        "video_path": question.video_path,
        "question": question.question,
        "options": list(question.options),
        "answer": question.answer,
    }
    # Loading tidies a question's text, options and answer, unless it is told not to.
    is_tidy = _loads_unchanged(record, question)
    subtitles = question.subtitles
    optional = {
        "other_answers": list(question.other_answers),
        "hint": question.hint,
        "benchmark": question.benchmark,
        "categories": _categories_record(question),
        "clip": [None if math.isinf(bound) else bound for bound in question.clip or ()],
        "evidence": [list(span) for span in question.evidence],
        "evidence_clock": "clip" if question.clip and question.evidence else None,
        "subtitle_path": subtitles.path if subtitles else None,
        "subtitle_offset_s": subtitles.offset_s if subtitles else None,
        "usable_duration_s": question.usable_duration_s,
        "frame_rate": question.frame_rate,
        "verbatim": not is_tidy,
    }
    return record | {name: value for name, value in optional.items() if value}


def write_questions(path: str | Path, questions: Sequence[Question]) -> None:
    """Write JSON lines. Paths below the file's folder are made relative, so that the folder can be moved."""
    folder = Path(path).absolute().parent
    folder.mkdir(parents=True, exist_ok=True)
    with whole_file(Path(path)) as file:
        for question in progress(questions, "Writing questions", "question"):
            record = question_record(question)
            for name in ("video_path", "subtitle_path"):
                if name in record:
                    record[name] = _relative_if_below(record[name], folder)
            file.write(json.dumps(record, ensure_ascii=False) + "\n")


def _relative_if_below(path: str, folder: Path) -> str:
    target = Path(path).absolute()
    if target.is_relative_to(folder):
        target = target.relative_to(folder)
    return target.as_posix()


def _categories_record(question: Question) -> dict[str, str | list[str]]:
    """Map each dimension to its value, or to a list if it has several."""
    by_dimension: dict[str, list[str]] = {}
    for dimension, value in question.categories:
        by_dimension.setdefault(dimension, []).append(value)
    return {dimension: values if len(values) > 1 else values[0] for dimension, values in by_dimension.items()}


def _loads_unchanged(record: Mapping[str, Any], question: Question) -> bool:
    # With this path, loading does not look for the video.
    row = Row(record, video_path="a.mp4", benchmark=question.benchmark)
    try:
        draft = draft_of(row, os.sep)
        loaded = draft.question(draft.readings.keys())
    except InputError:
        return False
    same_answers = loaded.answer == question.answer and not loaded.other_answers
    return loaded.question == question.question and loaded.options == question.options and same_answers
