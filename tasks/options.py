"""A question's options, from a list, a mapping, columns or its own text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from ..env.answer_key import LABEL_WORD, LABELS, LETTER_LABEL
from ..errors import InputError
from .markup import without_closing_instruction
from .rows import Row, as_nested, as_text, brief, field_name

OPTION_FIELDS = ("options", "choices", "candidates", "option")
_TEXT_KEYS = ("choice", "text", "option")
"""Where an option is an object, as in STAR, its text is under one of these."""
_OPTION_COLUMN = re.compile(r"(?:(?:options?|choices?|opt)[_.]?|answer_(?=[a-z]$)|a(?=\d)|(?=[a-z]$))(\d\d?|[a-z])")
"""A column such as option_1, choice_b, answer_b, a0 or b. The group is its number or letter."""
_SECOND_LABEL = re.compile("[Bb2][.:)]")
_NEW_LINE = r"\n[ \t]*"
_AFTER_THE_QUESTION = r"(?<=[?:.\n])[ \t]{0,8}"
_OPTIONS_HEADING = re.compile(r"(?:Options|Choices):\Z")
_OPTION_ZERO = re.compile(rf"{_NEW_LINE}{LABEL_WORD} 0")


def _inline_labels(
    template: str, names: Iterable[object], before_first: str, before_later: str
) -> list[re.Pattern[str]]:
    first, *later = (template.format(name) for name in names)
    return [re.compile(before_first + first), *(re.compile(before_later + label) for label in later)]


_INLINE_LAYOUTS = (
    _inline_labels(LETTER_LABEL, ascii_uppercase, _NEW_LINE, _NEW_LINE),
    _inline_labels(LABEL_WORD + " {0}[.:)]", ascii_uppercase, _NEW_LINE, _NEW_LINE),
    _inline_labels(LETTER_LABEL, ascii_uppercase, _AFTER_THE_QUESTION, r"[,;]?\s"),
    _inline_labels(LETTER_LABEL, ascii_lowercase, _NEW_LINE, _NEW_LINE),
    _inline_labels(LETTER_LABEL, ascii_lowercase, _AFTER_THE_QUESTION, r"[,;]?\s"),
    _inline_labels(LABEL_WORD + " {0}[.:)]", range(1, 27), _NEW_LINE, _NEW_LINE),
)
"""The ways to write options into a question, each as the patterns of its labels in turn."""


def given_options(row: Row, columns: Sequence[str] | None = None) -> list[str]:
    """Return the options as the row lists them, labels included. The list is empty if the row has none.

    Args:
        columns: The row's `option_columns`, if they are known already.
    """
    value = as_nested(row.first(*OPTION_FIELDS))
    if value is None:
        columns = option_columns(row) if columns is None else columns
        texts = [as_text(row[name], "an option") for name in _in_sequence(tuple(columns))]
        return _without_padding(texts)
    if isinstance(value, dict):
        named = {field_name(str(key)).strip("().:"): option for key, option in value.items()}
        return _without_padding([as_text(named[name], "an option") for name in _in_sequence(tuple(named))])
    if isinstance(value, str) and not value.lstrip().startswith(("['", '["')):
        _, labelled = split_inline(f"\n{value}")
        value = labelled or re.split(r"[\n|]", value)
    if not isinstance(value, list | tuple) or None in value:
        raise InputError(f"options must be a list or a mapping of texts, got {brief(value)}")
    if value and isinstance(value[0], dict):
        value = [_text_of(option) for option in value]
    return [as_text(option, "an option") for option in value]


def _text_of(option: Any) -> Any:
    if isinstance(option, Mapping):
        return next((option[key] for key in _TEXT_KEYS if key in option), option)
    return option


def option_columns(names: Iterable[str]) -> tuple[str, ...]:
    """Return those of a row's fields that each hold one option."""
    columns = [name for name in names if name not in OPTION_FIELDS and _OPTION_COLUMN.fullmatch(name)]
    # A lone column named x or n is not an option, so a one-letter name counts only near a sequence that starts at a.
    option_letters = ascii_lowercase[: len(columns) + 1] if "a" in columns else ""
    return tuple(name for name in columns if len(name) > 1 or name in option_letters)


@lru_cache(maxsize=256)
def _in_sequence(names: tuple[str, ...]) -> list[str]:
    """Sort options' names by their letters or numbers."""
    positions = [_position(name) for name in names]
    counts_from_one = min(positions, default=0) == 1 and all(name[-1].isdigit() for name in names)
    first = 1 if counts_from_one else 0
    if sorted(positions) != list(range(first, first + len(names))):
        raise InputError(f"options must be named in sequence (A, B, … or 0, 1, …), got {brief(list(names))}")
    return sorted(names, key=_position)


def _without_padding(texts: list[str]) -> list[str]:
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
    for label_pattern, option in zip(LABELS, options):
        label = label_pattern.match(option)
        if not label:
            break
        stripped.append(option[label.end() :])
    return stripped if len(stripped) == len(options) and any(stripped) else list(options)


def split_inline(text: str) -> tuple[str, list[str]]:
    """Split a question from the labelled options in it, if it has any."""
    # Most questions have no second label, and this one search rules them out quickly.
    if not _SECOND_LABEL.search(text):
        return text, []
    for patterns in _INLINE_LAYOUTS:
        labels = _find_labels(text, patterns)
        if len(labels) < 2:
            continue
        question = text[: labels[0].start()].strip()
        if _OPTION_ZERO.search(question):  # Then "Option 1" is the second, and an answer could mean either.
            break
        ends = [label.start() for label in labels[1:]]
        options = [text[label.end() : end].strip() for label, end in zip(labels, ends)]
        last_option = without_closing_instruction(text[labels[-1].end() :].strip(), after_options=True)
        question = _OPTIONS_HEADING.sub("", question).strip()
        if "\n" in last_option and not any("\n" in option for option in options):
            # Each option is one line, so what follows the last one belongs to the question.
            last_option, rest = last_option.split("\n", 1)
            question = f"{question}\n{rest.strip()}".strip()
        return question, [*options, last_option.strip()]
    return text, []


def _find_labels(text: str, patterns: Sequence[re.Pattern[str]]) -> list[re.Match[str]]:
    """Find each label in turn, until one is missing."""
    labels = []
    position = 0
    for pattern in patterns:
        label = pattern.search(text, position)
        if not label:
            break
        labels.append(label)
        position = label.end()
    return labels
