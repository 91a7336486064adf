"""Our own question format. Every benchmark is mapped onto it, and it takes the field names that people tend to use."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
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


def question_from_record(record: Mapping[str, Any], root: Path) -> Question:
    """Read one record, whose relative paths start at `root`."""
    row = Row.of(record.items())
    return questions_from_rows([(f"question {brief(row.first(*ID_FIELDS))}", row)], root)[0]


def questions_from_rows(rows: Sequence[tuple[str, Row]], root: Path) -> list[Question]:
    """Read a file's rows together, as only all its answers together may show what their numbers mean."""
    drafts: list[tuple[Question, Readings]] = []
    for place, row in rows:
        with located(place):
            question = _question(row, root)
            answer_format = "letter" if _is_verbatim(row) else row.text("answer_format") or "auto"
            choice = question.answer if question.options else None
            drafts.append((question, readings(choice, question.options, answer_format) if choice else {}))
    formats = consistent_formats([found for _, found in drafts if found])
    questions = []
    for (place, _), (question, found) in zip(rows, drafts):
        if found:
            with located(place):
                answer, *others = right_letters(question.answer or "", found, formats)
            question = replace(question, answer=answer, other_answers=(*others, *question.other_answers))
        questions.append(question)
    return questions


def question_record(question: Question) -> dict[str, Any]:
    """The JSON object that loads again to `question`."""
    categories: dict[str, list[str]] = {}
    for dimension, value in question.categories:
        categories.setdefault(dimension, []).append(value)
    extras = {
        "other_answers": list(question.other_answers),
        "hint": question.hint,
        "benchmark": question.benchmark,
        "categories": {dimension: values if values[1:] else values[0] for dimension, values in categories.items()},
        "evidence": [list(span) for span in question.evidence],
        "subtitle_path": question.subtitles and question.subtitles.path,
        "subtitle_offset_s": question.subtitles and question.subtitles.offset_s,
        "usable_duration_s": question.usable_duration_s,
    }
    record = {
        "id": question.id,
        "video_path": question.video_path,
        "question": question.question,
        "options": list(question.options),
        "answer": question.answer,
    } | {name: value for name, value in extras.items() if value}
    with suppress(InputError):
        again = question_from_record(record, Path())
        if (again.question, again.options, again.answer) == (question.question, question.options, question.answer):
            return record
    return record | {"verbatim": True}


def write_questions(path: str | Path, questions: Sequence[Question]) -> None:
    """Write JSON lines. Paths below the file's folder are made relative, so that the folder can be moved."""
    folder = Path(path).absolute().parent
    folder.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        for record in map(question_record, questions):
            for name in record.keys() & {"video_path", "subtitle_path"}:
                target = Path(record[name]).absolute()
                record[name] = (target.relative_to(folder) if target.is_relative_to(folder) else target).as_posix()
            file.write(json.dumps(record, ensure_ascii=False) + "\n")


def _question(row: Row, root: Path) -> Question:
    text, options = _text_and_options(row)
    subtitles, usable = row.text("subtitle_path"), row.seconds("usable_duration_s")
    if usable is not None and usable <= 0:
        raise InputError(f"the usable duration must be above 0 seconds, got {usable}")
    return Question(
        id=row.required(*ID_FIELDS),
        video_path=_video(row.required(*_VIDEO_FIELDS), root),
        question=text,
        options=tuple(options),
        answer=row.text(*_ANSWER_FIELDS) or None,
        other_answers=tuple(as_text(other, "other_answers") for other in row.items_of("other_answers")),
        hint=row.text("hint"),
        benchmark=row.text("benchmark") or None,
        categories=_categories(row),
        evidence=_evidence(row),
        subtitles=Subtitles(_local(subtitles, root), row.seconds("subtitle_offset_s") or 0.0) if subtitles else None,
        usable_duration_s=usable,
    )


def _is_verbatim(row: Row) -> bool:
    return row.text("verbatim").lower() == "true"


def _text_and_options(row: Row) -> tuple[str, list[str]]:
    options = given_options(row)
    if not _is_verbatim(row):
        text, options = _tidied(row, options)
    else:
        # MLVU has a row that is blank throughout, and counts it.
        text = row.required("question") if any(options) else row.text("question")
    if len(options) == 1 or len(options) > 26:
        raise InputError(
            f'a question takes 2 to 26 options, like ["red", "blue"]; got {len(options)}: {brief(options)}'
        )
    return text, options


def _tidied(row: Row, options: list[str]) -> tuple[str, list[str]]:
    """The question without the options that end it, and the options without their labels."""
    text, kind = row.required("question"), str(row.get("question_type")).lower()
    options = without_labels(options) if any(options) else []
    if not options and kind in ("open", "open-ended"):
        return text, []
    stem, inline = split_inline(text)
    if stem and inline and (not options or list(map(comparable, options)) == list(map(comparable, inline))):
        return stem, options or inline
    if not options and (kind == "multiple-choice" or re.fullmatch("[A-Z]", row.text(*_ANSWER_FIELDS))):
        raise InputError(
            "found no options for what looks like a multiple-choice question; give them under options, "
            "or in columns A, B, …, or set its question_type to open-ended"
        )
    return text, options


def _local(name: str, root: Path) -> str:
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise InputError(f"{brief(name)} is a URL, and nothing is fetched; download it and give the file's path")
    if "\\" in name and not os.path.exists(root / name):
        name = name.replace("\\", "/")
    return str((root / name).absolute())


def _video(name: str, root: Path) -> str:
    path = _local(name, root)
    bare = not os.path.isfile(path) and (not Path(path).suffix or os.path.isfile(f"{path}.mp4"))
    return f"{path}.mp4" if bare else path


def _categories(row: Row) -> tuple[tuple[str, str], ...]:
    given = as_nested(row.first("categories"))
    if given is None:
        given = {name: row[name] for name in _CATEGORY_FIELDS if name in row}
    groups = Row(given if isinstance(given, dict) else {"category": given})
    pairs = ((str(name), as_text(value, name)) for name in groups for value in groups.items_of(name))
    return tuple(dict.fromkeys(pair for pair in pairs if pair[1]))


def _evidence(row: Row) -> tuple[tuple[float, float], ...]:
    spans = row.items_of("evidence")
    if isinstance(as_nested(row.get("evidence")), str):
        return ()  # Prose under this name is somebody's own note.
    if not all(isinstance(span, list | tuple) and len(span) == 2 for span in spans):
        raise InputError(f"evidence must be spans in seconds, like [[1.5, 4]], got {brief(spans)}")
    ends = [(as_seconds(start, "evidence"), as_seconds(end, "evidence")) for start, end in spans]
    return tuple((min(pair), max(pair)) for pair in ends)
