"""Which options an answer names, when it is written as a letter, an index or the option's text."""

import re
from collections.abc import Collection, Sequence
from string import ascii_uppercase
from textwrap import shorten
from typing import Literal

from ..errors import InputError

AnswerFormat = Literal["auto", "letter", "text", "index0", "index1"]
Readings = dict[str, list[str]]
"""For each answer format that an answer fits, the letters of the options that it then names."""

REPLY = "reply"
"""The format of a model's reply, such as "B. A kiwi, as the peel shows". Its label counts, or else its text."""
LABEL_WORD = "(?:Option|Caption|Sentence|Choice)"
LETTER_LABEL = r"(?:\({0}\)[.:]?|{0}(?:\)|[.:](?![A-Za-z]\.)))"
"""The template of an option's label, such as "(A)", "A)", "A." or "A:". The "A." of "A.M." is not one."""
LABELS = [
    re.compile(rf"(?:{LETTER_LABEL.format(letter)}|{LABEL_WORD} (?:{letter}|{number})[.:)])\s*", re.IGNORECASE)
    for number, letter in enumerate(ascii_uppercase, 1)
]
"""For each place in a list of options, the labels that it may have. These include "Caption B:" and "Option 2:"."""

_FIRST_INDEX = {"index0": 0, "index1": 1}
"""The number of the first option, in each format that counts them."""
_WHOLE_NUMBER = re.compile(r"(\d{1,3})(?:[.,]0{1,2})?")
"""A spreadsheet may write 2 as 2.0 or 2,00."""
_LEAD_IN = re.compile(r"\A(?:the )?(?:correct |best )?answer(?: is:?|:)\s*", re.IGNORECASE)
_SHOWN_CHARACTERS = 200


def comparable(text: str) -> str:
    """Return the form in which two spellings of one option are equal."""
    return " ".join(text.split()).removesuffix(".").casefold()


def letters_of(text: str, options: Sequence[str]) -> list[str]:
    """Return the letters of the options whose text is `text`."""
    # An exact match comes first, because "Co" and "CO" may both be options.
    if text in options:
        return [letter for letter, option in zip(ascii_uppercase, options) if option == text]
    # Most answers are a letter, which no option of over two characters spells. This saves a sixth of a file's load.
    if len(text) == 1 and min(map(len, map(str.strip, options)), default=0) > 2:
        return []
    wanted = comparable(text)
    return [letter for letter, option in zip(ascii_uppercase, options) if comparable(option) == wanted]


def readings(answer: str, options: Sequence[str], answer_format: str = "auto") -> Readings:
    """Return every way to read `answer` that the format allows. Raise `InputError` if there is none."""
    if answer_format == REPLY:
        answer = _LEAD_IN.sub("", answer)
    found = {}
    if answer_format in ("auto", "text", REPLY):
        found["text"] = letters_of(answer, options)
    if answer_format in ("auto", "letter", REPLY):
        found["letter"] = _read_as_letter(answer, options, may_differ=answer_format == REPLY)
    if number := _WHOLE_NUMBER.fullmatch(answer):
        for name, first in _FIRST_INDEX.items():
            index = int(number[1]) - first
            if answer_format in ("auto", name) and 0 <= index < len(options):
                found[name] = [ascii_uppercase[index]]
    found = {name: letters for name, letters in found.items() if letters}
    if not found:
        tried = "a letter, an index or text" if answer_format == "auto" else answer_format
        raise InputError(
            f"answer {_shown(answer)} names none of the options {_shown(list(options))} as {tried}; "
            "correct it, or set answer_format"
        )
    if answer_format == REPLY and "letter" in found:
        return {"letter": found["letter"]}
    return found


def _read_as_letter(answer: str, options: Sequence[str], may_differ: bool) -> list[str]:
    """Read "B", "(B)" or "B. red". The text after a label is that option's or, with `may_differ`, no other's."""
    if len(answer) == 1:
        letter = answer.upper()
        return [letter] if letter in ascii_uppercase[: len(options)] else []
    for letter, label_pattern, option in zip(ascii_uppercase, LABELS, options):
        if label := label_pattern.match(answer):
            rest = answer[label.end() :]
            fits = not rest or comparable(rest) == comparable(option) or (may_differ and not letters_of(rest, options))
            return [letter] if fits else []
    return []


def is_plain(found: Readings) -> bool:
    """Whether an answer means the same whatever a file's other answers are."""
    return len(found) == 1 and ("letter" in found or "text" in found)


def consistent_formats(answers: Collection[Collection[str]]) -> set[str]:
    """Return the formats that fit a whole file, given those that fit each answer.

    One 0 among its answers shows that 1 is the second option. Letters and texts may be mixed in a file, but its
    indices all count from the same number.
    """
    fitting_every_answer = {"letter", "text", *_FIRST_INDEX}.intersection(*answers)
    if fitting_every_answer:
        return fitting_every_answer
    numeric_answers = [formats for formats in answers if not _FIRST_INDEX.keys().isdisjoint(formats)]
    fitting_every_number = set(_FIRST_INDEX).intersection(*numeric_answers)
    return {"letter", "text"} | fitting_every_number


def right_letters(answer: str, found: Readings, formats: Collection[str]) -> list[str]:
    """Return the letters that `answer` names in the file's `formats`. Raise `InputError` if the formats disagree."""
    meanings = {name: letters for name, letters in found.items() if name in formats}
    letter_sets = [set(letters) for letters in meanings.values()]
    if letter_sets and set.intersection(*letter_sets):
        return min(meanings.values(), key=len)
    ways = ", ".join(f"{'/'.join(letters)} as {name}" for name, letters in (meanings or found).items())
    raise InputError(
        f"answer {_shown(answer)} is ambiguous ({ways}); give its letter or, for a file, set answer_format to letter, "
        "text, index0 (0 is the first option) or index1 (1 is the first option)"
    )


def _shown(value: object) -> str:
    return shorten(repr(value), _SHOWN_CHARACTERS)
