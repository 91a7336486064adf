"""Our own question format. Every benchmark is mapped onto it, and it takes the field names that people tend to use."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..env import Question
from ..env.question import comparable
from ..errors import InputError
from ..video.subtitles import Subtitles
from .options import Readings, consistent_formats, given_options, readings, right_letters, split_inline, without_labels
from .rows import Row, as_nested, as_seconds, as_text, brief, located

ID_FIELDS = ("id", "question_id", "qid", "uid")
_ANSWER_FIELDS = ("answer", "golden_answer", "correct_answer", "correct_choice", "answer_index", "answer_idx", "label")
_VIDEO_FIELDS = ("video_path", "video_path_abs", "video", "video_file", "video_name", "video_id")
_CATEGORY_FIELDS = ("category", "question_type", "task", "type")
_URL = re.compile(r"[A-Za-z][\w+.-]+://")


def question_from_record(record: Mapping[str, Any], root: Path) -> Question:
    """Read one record, whose relative paths start at `root`."""
    row = Row.of(record.items())
    place = f"question {brief(row.first(*ID_FIELDS))}"
    return questions_from_rows([(place, row)], root)[0]


def questions_from_rows(rows: Sequence[tuple[str, Row]], root: Path) -> list[Question]:
    """Read a file's rows together, because it may take all its answers to show what their numbers mean."""
    drafts: list[tuple[str, Question, Readings]] = []
    for place, row in rows:
        with located(place):
            question = _question(row, root)
            drafts.append((place, question, _answer_readings(row, question)))
    formats = consistent_formats([found for _, _, found in drafts if found])

    questions = []
    for place, question, found in drafts:
        if found:
            with located(place):
                answer, *also_right = right_letters(question.answer or "", found, formats)
            question = replace(question, answer=answer, other_answers=(*also_right, *question.other_answers))
        questions.append(question)
    return questions


def question_record(question: Question) -> dict[str, Any]:
    """Return the JSON object that loads again to `question`."""
    record = {
        "id": question.id,
        "video_path": question.video_path,
        "question": question.question,
        "options": list(question.options),
        "answer": question.answer,
    }
    subtitles = question.subtitles
    optional = {
        "other_answers": list(question.other_answers),
        "hint": question.hint,
        "benchmark": question.benchmark,
        "categories": _categories_record(question),
        "evidence": [list(span) for span in question.evidence],
        "subtitle_path": subtitles.path if subtitles else None,
        "subtitle_offset_s": subtitles.offset_s if subtitles else None,
        "usable_duration_s": question.usable_duration_s,
    }
    record |= {name: value for name, value in optional.items() if value}
    if not _loads_unchanged(record, question):
        record["verbatim"] = True
    return record


def write_questions(path: str | Path, questions: Sequence[Question]) -> None:
    """Write JSON lines. Paths below the file's folder are made relative, so that the folder can be moved."""
    folder = Path(path).absolute().parent
    folder.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        for question in questions:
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
    """Whether loading the record, which tidies its text and options, gives the question's own back."""
    try:
        loaded = question_from_record(record, Path())
    except InputError:
        return False
    return (
        loaded.question == question.question and loaded.options == question.options and loaded.answer == question.answer
    )


def _question(row: Row, root: Path) -> Question:
    """Read a row. Its answer is still as the file wrote it, which may be an index or an option's text."""
    text, options = _text_and_options(row)
    subtitle_name = row.text("subtitle_path")
    usable_duration_s = row.seconds("usable_duration_s")
    if usable_duration_s is not None and usable_duration_s <= 0:
        raise InputError(f"the usable duration must be above 0 seconds, got {usable_duration_s}")
    return Question(
        id=row.required(*ID_FIELDS),
        video_path=_video_path(row.required(*_VIDEO_FIELDS), root),
        question=text,
        options=tuple(options),
        answer=row.text(*_ANSWER_FIELDS) or None,
        other_answers=tuple(as_text(other, "other_answers") for other in row.items_of("other_answers")),
        hint=row.text("hint"),
        benchmark=row.text("benchmark") or None,
        categories=_categories(row),
        evidence=_evidence(row),
        subtitles=_subtitles(row, subtitle_name, root),
        usable_duration_s=usable_duration_s,
    )


def _answer_readings(row: Row, question: Question) -> Readings:
    """Return the ways to read a multiple-choice answer. An open-ended or a hidden answer has none."""
    answer_format = "letter" if _is_verbatim(row) else row.text("answer_format")
    if not question.options or not question.answer:
        return {}
    return readings(question.answer, question.options, answer_format or "auto")


def _is_verbatim(row: Row) -> bool:
    """Whether the row asks for its text and options to be taken as they are, without tidying."""
    return row.text("verbatim").lower() == "true"


def _text_and_options(row: Row) -> tuple[str, list[str]]:
    options = given_options(row)
    if not _is_verbatim(row):
        text, options = _tidied(row, options)
    elif any(options):
        text = row.required("question")
    else:
        # MLVU has a row that is blank throughout, and counts it.
        text = row.text("question")
    if len(options) == 1 or len(options) > 26:
        raise InputError(
            f'a question takes 2 to 26 options, like ["red", "blue"]; got {len(options)}: {brief(options)}'
        )
    return text, options


def _tidied(row: Row, options: list[str]) -> tuple[str, list[str]]:
    """Return the question without the options that end it, and the options without their labels."""
    text = row.required("question")
    question_type = str(row.get("question_type")).lower()
    options = without_labels(options) if any(options) else []
    if not options and question_type in ("open", "open-ended"):
        return text, []

    stem, inline_options = split_inline(text)
    if stem and inline_options:
        if not options:
            return stem, inline_options
        if list(map(comparable, options)) == list(map(comparable, inline_options)):
            return stem, options

    if not options and (question_type == "multiple-choice" or _answer_is_a_letter(row)):
        raise InputError(
            "found no options for what looks like a multiple-choice question; give them under options, "
            "or in columns A, B, …, or set its question_type to open-ended"
        )
    return text, options


def _answer_is_a_letter(row: Row) -> bool:
    return re.fullmatch("[A-Z]", row.text(*_ANSWER_FIELDS)) is not None


def _local_path(name: str, root: Path) -> str:
    if _URL.match(name):
        raise InputError(f"{brief(name)} is a URL, and nothing is fetched; download it and give the file's path")
    # A question file that was written on Windows separates folders with backslashes.
    if "\\" in name and not os.path.exists(root / name):
        name = name.replace("\\", "/")
    return str((root / name).absolute())


def _video_path(name: str, root: Path) -> str:
    """Find a video, adding .mp4 where the question file gives only the video's id."""
    path = _local_path(name, root)
    if os.path.isfile(path):
        return path
    if not Path(path).suffix or os.path.isfile(f"{path}.mp4"):
        return f"{path}.mp4"
    return path


def _subtitles(row: Row, name: str, root: Path) -> Subtitles | None:
    if not name:
        return None
    return Subtitles(_local_path(name, root), offset_s=row.seconds("subtitle_offset_s") or 0.0)


def _categories(row: Row) -> tuple[tuple[str, str], ...]:
    """Return the distinct (dimension, value) pairs, from `categories` or else from fields such as `task`."""
    given = as_nested(row.first("categories"))
    if given is None:
        given = {name: row[name] for name in _CATEGORY_FIELDS if name in row}
    elif not isinstance(given, dict):
        given = {"category": given}
    dimensions = Row(given)
    pairs = []
    for dimension in dimensions:
        for value in dimensions.items_of(dimension):
            text = as_text(value, dimension)
            if text:
                pairs.append((str(dimension), text))
    return tuple(dict.fromkeys(pairs))


def _evidence(row: Row) -> tuple[tuple[float, float], ...]:
    if isinstance(as_nested(row.get("evidence")), str):
        return ()  # Prose under this name is somebody's own note.
    given = row.items_of("evidence")
    if not all(isinstance(span, list | tuple) and len(span) == 2 for span in given):
        raise InputError(f"evidence must be spans in seconds, like [[1.5, 4]], got {brief(given)}")
    spans = []
    for span in given:
        ends_s = [as_seconds(end, "evidence") for end in span]
        spans.append((min(ends_s), max(ends_s)))
    return tuple(spans)
