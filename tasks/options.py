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
"""The right letters under each format that an answer fits."""

_OPTION_FIELDS = ("options", "choices", "candidates", "option")
_INDICES = {"index0": 0, "index1": 1}
_COLUMN = re.compile(r"(?:(?:options?|choices?|opt)[_.]?|answer_(?=[a-z]$)|a(?=\d)|(?=[a-z]$))(\d\d?|[a-z])")
_LABEL = r"(?:\({0}\)[.:]?|{0}(?:\)|[.:](?![A-Za-z]\.)))"
_PREFIXES = [re.compile(_LABEL.format(letter) + r"\s*", re.IGNORECASE) for letter in ascii_uppercase]
_GAPS = ((r"\n[ \t]*", r"\n[ \t]*"), (r"(?<=[?:.\n])[ \t]{0,8}", r"[,;]?\s"))
"""What precedes the first label and the later ones: options a line each, or in a run after the question's end."""


def given_options(row: Row) -> list[str]:
    """The options as the row lists them, labels included; empty if it lists none."""
    value = as_nested(row.first(*_OPTION_FIELDS))
    if value is None:
        columns = {name: cell for name, cell in row.items() if name not in _OPTION_FIELDS and _COLUMN.fullmatch(name)}
        # A lone column named x or n is not an option.
        last = ascii_lowercase[min(len(columns), 25)] if "a" in columns else ""
        return _in_order({name: cell for name, cell in columns.items() if len(name) > 1 or name <= last})
    if isinstance(value, dict):
        return _in_order({field_name(str(key)).strip("().:"): option for key, option in value.items()})
    if isinstance(value, str):
        value = split_inline(f"\n{value}")[1] or re.split(r"[\n|]", value)
    if not isinstance(value, list | tuple) or None in value:
        raise InputError(f"options must be a list or a mapping of texts, got {brief(value)}")
    return [as_text(option, "an option") for option in value]


def _in_order(options: Mapping[str, Any]) -> list[str]:
    positions = []
    for name in options:
        label = match[1] if (match := _COLUMN.fullmatch(name)) else name
        positions.append(int(label) if re.fullmatch(r"\d\d?", label) else ascii_lowercase.find(label or "?"))
    first = int(min(positions, default=0) == 1 and all(name[-1].isdigit() for name in options))
    if sorted(positions) != list(range(first, first + len(options))):
        raise InputError(f"options must be named in sequence (A, B, … or 0, 1, …), got {brief(list(options))}")
    texts = [as_text(option, "an option") for _, option in sorted(zip(positions, options.values()))]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def without_labels(options: Sequence[str]) -> list[str]:
    """Drop "A. ", "(B)" and the like, but only if every option has its own: "A. Lincoln" may be a name."""
    labels = [prefix.match(option) for prefix, option in zip(_PREFIXES, options)]
    if len(labels) < len(options) or not all(labels):
        return list(options)
    return [option[label.end() :] for label, option in zip(labels, options) if label]


def split_inline(text: str) -> tuple[str, list[str]]:
    """Split a question from the labelled options that end it, if any do."""
    if not re.search("[Bb][.:)]", text):
        return text, []
    for letters, (first, later) in product((ascii_uppercase, ascii_lowercase), _GAPS):
        labels: list[re.Match[str]] = []
        for letter in letters:
            pattern = re.compile((later if labels else first) + _LABEL.format(letter))
            if not (label := pattern.search(text, labels[-1].end() if labels else 0)):
                break
            labels.append(label)
        if len(labels) > 1:
            ends = [label.start() for label in labels[1:]] + [len(text)]
            stem = text[: labels[0].start()].strip().removesuffix("Options:").strip()
            return stem, [text[label.end() : end].strip() for label, end in zip(labels, ends)]
    return text, []


def readings(answer: str, options: Sequence[str], answer_format: str) -> Readings:
    """Every way to read `answer` that the format allows. Raises if there is none."""
    letters = ascii_uppercase[: len(options)]
    found: Readings = {"text": letters_of(answer, options)}
    letter = answer.removeprefix("(")[:1].upper()
    if letter and letter in letters:
        label = _PREFIXES[letters.index(letter)].match(answer)
        rest = answer[label.end() if label else 1 :]
        if not rest or (label and comparable(rest) == comparable(options[letters.index(letter)])):
            found["letter"] = [letter]
    if number := re.fullmatch(r"(\d{1,3})(?:[.,]0{1,2})?", answer):
        indices = {name: int(number[1]) - first for name, first in _INDICES.items()}
        found |= {name: [letters[index]] for name, index in indices.items() if 0 <= index < len(options)}
    found = {name: right for name, right in found.items() if right and answer_format in ("auto", name)}
    if not found:
        raise InputError(
            f"answer {brief(answer)} names none of the options {brief(list(options))} as "
            f"{'a letter, an index or text' if answer_format == 'auto' else answer_format}; "
            "correct it, or set answer_format"
        )
    return found


def consistent_formats(answers: Sequence[Readings]) -> set[str]:
    """The formats that fit a whole file: one 0 among its answers shows that 1 is the second option.

    Letters and texts may be mixed in a file, but its indices all count from the same number.
    """
    numbers = [answer for answer in answers if answer.keys() & _INDICES]
    fitting = {"letter", "text", *_INDICES}.intersection(*answers)
    return fitting or {"letter", "text"} | set(_INDICES).intersection(*numbers)


def right_letters(answer: str, found: Readings, formats: set[str]) -> list[str]:
    meanings = {name: right for name, right in found.items() if name in formats}
    if meanings and set.intersection(*map(set, meanings.values())):
        return min(meanings.values(), key=len)
    ways = ", ".join(f"{'/'.join(right)} as {name}" for name, right in (meanings or found).items())
    raise InputError(
        f"answer {brief(answer)} is ambiguous in this file ({ways}); set answer_format to letter, text, "
        "index0 (0 is the first option) or index1 (1 is the first option)"
    )
