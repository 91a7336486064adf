"""A question's options, from a list, a mapping, columns or its own text; and which of them an answer means."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from string import ascii_lowercase, ascii_uppercase
from typing import Any, Literal

from ..env.question import comparable, letters_of
from ..errors import InputError
from .rows import Row, as_nested, as_text, brief, field_name

AnswerFormat = Literal["auto", "letter", "text", "index0", "index1"]
Readings = dict[str, list[str]]
"""For each answer format that an answer fits, the letters of the options that it then names."""

_OPTION_FIELDS = ("options", "choices", "candidates", "option")
_FIRST_INDEX = {"index0": 0, "index1": 1}
"""The number of the first option, in each format that counts them."""
_OPTION_COLUMN = re.compile(r"(?:(?:options?|choices?|opt)[_.]?|answer_(?=[a-z]$)|a(?=\d)|(?=[a-z]$))(\d\d?|[a-z])")
"""A column such as option_1, choice_b, answer_b, a0 or b. The group is its number or letter."""
_LABEL = r"(?:\({0}\)[.:]?|{0}(?:\)|[.:](?![A-Za-z]\.)))"
"""The template of an option's label, such as "(A)", "A)", "A." or "A:". The "A." of "A.M." is not one."""
_LABEL_PREFIXES = [re.compile(_LABEL.format(letter) + r"\s*", re.IGNORECASE) for letter in ascii_uppercase]
_SECOND_LABEL = re.compile("[Bb][.:)]")
_INLINE_LAYOUTS = (
    (r"\n[ \t]*", r"\n[ \t]*"),  # Each option has a line of its own.
    (r"(?<=[?:.\n])[ \t]{0,8}", r"[,;]?\s"),  # The options run on after the question's end.
)
"""The ways to write options into a question: what precedes the first label, and what precedes each later one."""


def given_options(row: Row) -> list[str]:
    """Return the options as the row lists them, labels included. The list is empty if the row has none."""
    value = as_nested(row.first(*_OPTION_FIELDS))
    if value is None:
        return _in_order(_option_columns(row))
    if isinstance(value, dict):
        return _in_order({field_name(str(key)).strip("().:"): option for key, option in value.items()})
    if isinstance(value, str):
        _, labelled = split_inline(f"\n{value}")
        value = labelled or re.split(r"[\n|]", value)
    if not isinstance(value, list | tuple) or None in value:
        raise InputError(f"options must be a list or a mapping of texts, got {brief(value)}")
    return [as_text(option, "an option") for option in value]


def _option_columns(row: Row) -> dict[str, Any]:
    columns = {
        name: cell for name, cell in row.items() if name not in _OPTION_FIELDS and _OPTION_COLUMN.fullmatch(name)
    }
    # A lone column named x or n is not an option, so a one-letter name counts only near a sequence that starts at a.
    option_letters = ascii_lowercase[: len(columns) + 1] if "a" in columns else ""
    return {name: cell for name, cell in columns.items() if len(name) > 1 or name in option_letters}


def _in_order(options: Mapping[str, Any]) -> list[str]:
    """Sort options by the letters or numbers in their names, and drop blank ones from the end."""
    positions = [_position(name) for name in options]
    counts_from_one = min(positions, default=0) == 1 and all(name[-1].isdigit() for name in options)
    first = 1 if counts_from_one else 0
    if sorted(positions) != list(range(first, first + len(options))):
        raise InputError(f"options must be named in sequence (A, B, … or 0, 1, …), got {brief(list(options))}")
    texts = [as_text(option, "an option") for _, option in sorted(zip(positions, options.values()))]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _position(name: str) -> int:
    """Return the number in an option's name, or its letter's place in the alphabet from 0, or else -1."""
    column = _OPTION_COLUMN.fullmatch(name)
    label = column[1] if column else name
    if re.fullmatch(r"\d\d?", label):
        return int(label)
    return ascii_lowercase.find(label) if label else -1


def without_labels(options: Sequence[str]) -> list[str]:
    """Drop "A. ", "(B)" and the like, but only if every option has its own: "A. Lincoln" may be a name."""
    stripped = []
    for prefix, option in zip(_LABEL_PREFIXES, options):
        label = prefix.match(option)
        if label:
            stripped.append(option[label.end() :])
    return stripped if len(stripped) == len(options) else list(options)


def split_inline(text: str) -> tuple[str, list[str]]:
    """Split a question from the labelled options that end it, if any do."""
    # Most questions have no label B, and this one search rules them out quickly.
    if not _SECOND_LABEL.search(text):
        return text, []
    for letters, (before_first, before_later) in product((ascii_uppercase, ascii_lowercase), _INLINE_LAYOUTS):
        labels = _find_labels(text, letters, before_first, before_later)
        if len(labels) < 2:
            continue
        question = text[: labels[0].start()].strip().removesuffix("Options:").strip()
        ends = [label.start() for label in labels[1:]] + [len(text)]
        options = [text[label.end() : end].strip() for label, end in zip(labels, ends)]
        return question, options
    return text, []


def _find_labels(text: str, letters: str, before_first: str, before_later: str) -> list[re.Match[str]]:
    """Find the label of each letter in turn, until one is missing."""
    labels = []
    before = before_first
    position = 0
    for letter in letters:
        label = re.compile(before + _LABEL.format(letter)).search(text, position)
        if not label:
            break
        labels.append(label)
        before = before_later
        position = label.end()
    return labels


def readings(answer: str, options: Sequence[str], answer_format: str) -> Readings:
    """Return every way to read `answer` that the format allows. Raise `InputError` if there is none."""
    every_way = {
        "text": letters_of(answer, options),
        "letter": _read_as_letter(answer, options),
        **_read_as_index(answer, options),
    }
    found = {name: letters for name, letters in every_way.items() if letters and answer_format in ("auto", name)}
    if not found:
        tried = "a letter, an index or text" if answer_format == "auto" else answer_format
        raise InputError(
            f"answer {brief(answer)} names none of the options {brief(list(options))} as {tried}; "
            "correct it, or set answer_format"
        )
    return found


def _read_as_letter(answer: str, options: Sequence[str]) -> list[str]:
    """Read "B", "(B)" or "B. red", in which the text after the label must be that option's."""
    letters = ascii_uppercase[: len(options)]
    letter = answer.removeprefix("(")[:1].upper()
    if not letter or letter not in letters:
        return []
    index = letters.index(letter)
    label = _LABEL_PREFIXES[index].match(answer)
    if label:
        rest = answer[label.end() :]
        fits = not rest or comparable(rest) == comparable(options[index])
    else:
        fits = len(answer) == 1
    return [letter] if fits else []


def _read_as_index(answer: str, options: Sequence[str]) -> Readings:
    """Read a whole number, which a spreadsheet may have written as 2.0 or 2,00."""
    number = re.fullmatch(r"(\d{1,3})(?:[.,]0{1,2})?", answer)
    if not number:
        return {}
    found = {}
    for name, first in _FIRST_INDEX.items():
        index = int(number[1]) - first
        if 0 <= index < len(options):
            found[name] = [ascii_uppercase[index]]
    return found


def consistent_formats(answers: Sequence[Readings]) -> set[str]:
    """Return the formats that fit a whole file: one 0 among its answers shows that 1 is the second option.

    Letters and texts may be mixed in a file, but its indices all count from the same number.
    """
    fitting_every_answer = {"letter", "text", *_FIRST_INDEX}.intersection(*answers)
    if fitting_every_answer:
        return fitting_every_answer
    numeric_answers = [answer for answer in answers if answer.keys() & _FIRST_INDEX]
    fitting_every_number = set(_FIRST_INDEX).intersection(*numeric_answers)
    return {"letter", "text"} | fitting_every_number


def right_letters(answer: str, found: Readings, formats: set[str]) -> list[str]:
    """Return the letters that `answer` names in the file's `formats`. Raise `InputError` if the formats disagree."""
    meanings = {name: letters for name, letters in found.items() if name in formats}
    letter_sets = [set(letters) for letters in meanings.values()]
    if letter_sets and set.intersection(*letter_sets):
        return min(meanings.values(), key=len)
    ways = ", ".join(f"{'/'.join(letters)} as {name}" for name, letters in (meanings or found).items())
    raise InputError(
        f"answer {brief(answer)} is ambiguous in this file ({ways}); set answer_format to letter, text, "
        "index0 (0 is the first option) or index1 (1 is the first option)"
    )
