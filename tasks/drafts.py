"""Read a row of our own format. Every layout is mapped onto it, and it takes the names that people tend to use."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..env import Question
from ..env.answer_key import REPLY, Readings, comparable, is_plain, readings, right_letters
from ..env.question import TIME, span_text
from ..errors import InputError
from ..video.subtitles import Subtitles
from .fields import ID_FIELDS, Fields, fields_of
from .markup import bare_answer, without_closing_instruction, without_placeholders
from .options import given_options, split_inline, without_labels
from .rows import Row, as_nested, as_text, brief
from .times import clip_of, evidence_of, seconds_in
from .videos import local_path, video_path

GROUNDING = "grounding"
"""The question_type of a question whose answer is its evidence."""
_OPEN_TYPES = ("open", "open-ended", "free-form", "numerical", "regression", "ocr", GROUNDING)
_CHOICE_TYPES = ("multiple-choice", "multiple choice")
_BARE_LETTER = re.compile(r"[A-Z]|\([A-Z]\)")


@dataclass(slots=True)
class Draft:
    """A question whose answer is still as the file wrote it. It may take all the file's answers to tell its meaning."""

    values: dict[str, Any]
    """The arguments of `Question`."""
    readings: Readings
    """The ways to read a multiple-choice answer. An open-ended or a hidden answer has none."""

    @property
    def is_settled(self) -> bool:
        return not self.readings or is_plain(self.readings)

    def question(self, formats: Collection[str] = ()) -> Question:
        """Return the question, given the answer formats that fit its file. A settled draft needs none."""
        values = self.values
        if self.readings:
            if is_plain(self.readings):
                [letters] = self.readings.values()
            else:
                letters = right_letters(values["answer"], self.readings, formats)
            values["answer"] = letters[0]
            if len(letters) > 1:
                values["other_answers"] = (*letters[1:], *values.get("other_answers", ()))
        return Question(**values)


def draft_of(row: Row, root: str) -> Draft:
    """Read a row, whose relative paths start at the absolute folder `root`."""
    fields = fields_of(tuple(row))
    is_verbatim = "verbatim" in row and row.text("verbatim").lower() == "true"
    question_type = str(row["question_type"]).lower() if "question_type" in row else ""
    answer_format = "letter" if is_verbatim else row.get("answer_format") or "auto"

    options = given_options(row, fields.option_columns)
    text = row.text(*fields.questions)
    if not text and (any(options) or not is_verbatim):  # MLVU has a row that is blank throughout, and counts it.
        row.required("question")
    if not is_verbatim:
        text, options = _tidied(row, text, options, question_type)
    if len(options) == 1 or len(options) > 26:
        raise InputError(
            f'a question takes 2 to 26 options, like ["red", "blue"]; got {len(options)}: {brief(options)}'
        )

    answer, other_answers = _answers(row, fields, bool(options), is_verbatim)
    if not options and not is_verbatim and question_type not in _OPEN_TYPES:
        _require_open_ended(answer, question_type, answer_format)
    values = {
        "id": row.text(*fields.ids) or row.required(*ID_FIELDS),
        "video_path": _video(row, fields, root),
        "question": text,
        "options": tuple(options),
        "answer": answer or None,
    }
    if other_answers:
        values["other_answers"] = other_answers
    if "benchmark" in row:
        values["benchmark"] = row.text("benchmark") or None
    if fields.categories or "categories" in row:
        values["categories"] = _categories(row, fields)
    if fields.starts or fields.ends or "clip" in row:
        values["clip"] = clip_of(row, fields.starts, fields.ends)
    if fields.evidence:
        values["evidence"] = evidence_of(row, fields.evidence, values.get("clip"))
        if question_type == GROUNDING and values["evidence"]:
            values["answer"] = span_text(values["evidence"][0])
    if fields.has_rare:
        values |= _rare_values(row, root)
    found = readings(answer, options, answer_format) if options and answer else {}
    if found and len(fields.answers) > 1:
        _require_one_answer(row, fields.answers, options, found)
    return Draft(values, found)


def _tidied(row: Row, text: str, options: list[str], question_type: str) -> tuple[str, list[str]]:
    """Return the question without a trainer's markup or its options, and the options without their labels."""
    options = without_labels(options) if any(options) else []
    text = without_placeholders(text)
    if not text:
        raise InputError("question holds nothing but a placeholder for the video; fill it in")
    if options or question_type not in _OPEN_TYPES:
        stem, inline_options = split_inline(text)
        if stem and inline_options:
            if not options:
                text, options = stem, inline_options
            elif list(map(comparable, options)) == list(map(comparable, inline_options)):
                text = stem
    # A benchmark's wording is part of its score.
    if not text.endswith("?") and not row.get("benchmark"):
        text = without_closing_instruction(text, has_options=bool(options))
    return text, options


def _answers(row: Row, fields: Fields, has_options: bool, is_verbatim: bool) -> tuple[str, tuple[str, ...]]:
    """Return the answer, which is empty if it is hidden, and the others that are right."""
    given = row.first(*fields.answers)
    listed = given if isinstance(given, list) else None
    if isinstance(given, str) and given.startswith(("['", '["')) and not has_options and not is_verbatim:
        listed = row.items_of(*fields.answers)
    if listed is None:
        answer, others = row.text(*fields.answers), []
    elif has_options and len(listed) > 1:
        raise InputError(f"answer lists several options, {brief(listed)}; if each is right alone, use other_answers")
    else:
        answer, *others = [as_text(each, "answer") for each in listed] or [""]
        if len(others) == 1 and TIME.fullmatch(answer) and TIME.fullmatch(others[0]):
            raise InputError(
                f"answer {brief(listed)} may be a span or two references; give a span as evidence, with the "
                f"question_type {GROUNDING}, or a second reference as other_answers"
            )
    if fields.other_answers:
        others += [as_text(other, "other_answers") for other in row.items_of(*fields.other_answers)]
    return answer if is_verbatim else bare_answer(answer), tuple(others)


def _require_one_answer(row: Row, names: Sequence[str], options: Sequence[str], found: Readings) -> None:
    """An exported table may hold a model's answer beside the right one. `found` is read from the first field."""
    possible = {letter for letters in found.values() for letter in letters}
    first, *others = [name for name in names if row.first(name) is not None]
    for name in others:
        try:
            other = readings(row.text(name), options)
        except InputError:  # It names no option, as a worked solution does not.
            continue
        if is_plain(other) and possible.isdisjoint(*other.values()):
            raise InputError(
                f"{first} is {brief(row[first])} and {name} is {brief(row[name])}; "
                "name the one that is not the right answer in ignore_fields"
            )


def _require_open_ended(answer: str, question_type: str, answer_format: str) -> None:
    # A chat holds all that its model was told, so its options cannot be in a field that was missed.
    is_a_letter = answer_format != REPLY and _BARE_LETTER.fullmatch(answer)
    if question_type in _CHOICE_TYPES or is_a_letter:
        raise InputError(
            "found no options for what looks like a multiple-choice question; give them under options, "
            "or in columns A, B, …, or set its question_type to open-ended"
        )


def _video(row: Row, fields: Fields, root: str) -> str:
    """A row with only an image is about that still."""
    video = row.text(*fields.videos)
    image = row.text(*fields.images)
    if video and image and image != video:
        raise InputError(
            f"the row has an image, {brief(image)}, beside its video, and only the video can be shown; "
            f"to ask without it, use --ignore_fields {fields.images[0]}"
        )
    return video_path(video or image or row.required("video_path", "video"), root)


def _rare_values(row: Row, root: str) -> dict[str, Any]:
    values: dict[str, Any] = {"hint": row.text("hint")}
    for name in ("usable_duration_s", "frame_rate"):
        number = seconds_in(row, name)
        if number is not None and number <= 0:
            raise InputError(f"{name} must be above 0, got {number}")
        values[name] = number
    if name := row.text("subtitle_path"):
        values["subtitles"] = Subtitles(local_path(name, root), offset_s=seconds_in(row, "subtitle_offset_s") or 0.0)
    return values


def _categories(row: Row, fields: Fields) -> tuple[tuple[str, str], ...]:
    """Return the distinct (dimension, value) pairs, from `categories` or else from fields such as `task`."""
    given = as_nested(row.first("categories"))
    if given is None:
        given = {name: row[name] for name in fields.categories}
    elif not isinstance(given, dict):
        given = {"category": given}
    cells = tuple(given.items())
    if all(cell is None or isinstance(cell, str) for cell in given.values()):
        return _shared_category_pairs(cells)
    return _category_pairs(cells)


def _category_pairs(cells: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, str], ...]:
    pairs = []
    for dimension, cell in cells:
        values = as_nested(cell)
        for value in values if isinstance(values, list | tuple) else (values,):
            if text := as_text(value, dimension):
                pairs.append((str(dimension), text))
    return tuple(dict.fromkeys(pairs))


_shared_category_pairs = lru_cache(maxsize=4096)(_category_pairs)
"""A file has few distinct categories, so its questions can share them."""
