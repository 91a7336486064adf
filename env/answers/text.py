"""Decide when two spellings of an open-ended answer are the same answer."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal

from .markup import boxed_answers, split_thought, tagged_answers, undecorated

_WITHIN_WORDS = re.compile(r"(?<=[^\W0-9_])[.'\u2019](?=[^\W0-9_])")
"""A full stop or an apostrophe between two letters, as in "U.S" and "don't"."""
_ARTICLE = re.compile(r"(?<![\w-])(?:an?|the)\s+(?!(?:and|or)\b)(?=[^\W0-9_]{2}|[0-9]|\w-\w\w)")
"""An English article. It does not match the letter in "vitamin A", "A, B, C" or "a + b"."""
_PIECE = re.compile(
    r"""(?P<number>(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?<![\w.])(?=\.[0-9]))(?:\.[0-9]+)?)
    | (?P<sign>(?<![\w-])-(?=[^\s-]) | (?<=[0-9])[-:](?=[0-9]))
    | [^\W0-9_]+ | \S""",
    re.VERBOSE,
)
"""A number, a sign that belongs to one (as in -2, 3-4 and 1:30), a word, or any other single character."""
_PUNCTUATION = set(".,;:!?\"'`()[]{}_-\u2010\u2014\u2018\u2019\u201c\u201d\u3001\u3002\uff01\uff0c\uff1f")
_DASHES = str.maketrans("\u2212\u2013", "--")
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty"
)
_NUMBER_OF_WORD = {word: Decimal(number) for number, word in enumerate(_NUMBER_WORDS.split())}

_LEAD_IN = re.compile(
    r"(?:^|(?<=[.!?] ))[ #]{0,8}"
    r"(?:(?:so|thus|hence|therefore|i think),? |(?:based on|according to|from) [\w ]{1,40}, )?"
    r"(?:(?:the|my) )?(?:(?:final|correct|best|short) )?answer(?: is\b:?| would be\b| ?[:\uff1a])"
    r"|\u7b54\u6848[\u662f\u4e3a:\uff1a]+",
    re.IGNORECASE | re.MULTILINE,
)
"""Words such as "So the answer is" at the start of a sentence, or their Chinese form."""
_EXPLANATION = re.compile(r"(?:[.!]\s|\n)\s*+(?!(?:or|but|no|wait|actually|maybe)\b)", re.IGNORECASE)
"""The start of a further sentence that does not take the answer back."""
_CLOSING_PARAGRAPH = re.compile(r"[.!] *+\n\n([^\n]++)\Z")


def matches(answer: str, references: Sequence[str]) -> bool:
    """Whether the answer is one of the references, as a person reads both."""
    if answer in references:
        return True
    wanted = {normalized(text) for reference in references for text in _spellings(reference)}
    readings = [*_spellings(answer), *_stated_in(_unwrapped(answer))]
    return any(normalized(text) in wanted for text in readings if text)


def _spellings(text: str) -> set[str]:
    """Return the text as it is, without its markup, and without a lead-in at its start."""
    unwrapped = _unwrapped(text)
    lead_in = _LEAD_IN.match(unwrapped)
    stated = undecorated(unwrapped[lead_in.end() :]) if lead_in else ""
    return {text, unwrapped, stated} - {""}


def _unwrapped(text: str) -> str:
    _, said = split_thought(text)
    said = " or ".join(tagged_answers(said)) or said
    return " or ".join(boxed_answers(said)) or undecorated(said)


def _stated_in(text: str) -> Iterator[str]:
    """Yield what a reply that explains itself may state as its answer."""
    *reasons, stated = _LEAD_IN.split(text)
    if reasons:
        yield undecorated(stated)
        yield undecorated(_EXPLANATION.split(stated.strip(), maxsplit=1)[0])
        return
    closing = _CLOSING_PARAGRAPH.search(text)
    if closing:
        yield undecorated(closing[1])


def normalized(text: str) -> tuple[str | Decimal, ...]:
    """Split a text into words, numbers and symbols. Drop case, punctuation and articles, and write numbers one way.

    Unlike SQuAD's normalization, it keeps what changes a meaning: 3.5 is not 35, -2 is not 2, and C++ is not C.
    """
    plain = unicodedata.normalize("NFC", text).casefold().translate(_DASHES)
    plain = _WITHIN_WORDS.sub("", plain)
    plain = _ARTICLE.sub("", plain)
    pieces = list(_PIECE.finditer(plain))
    kept = [piece for piece in pieces if piece["sign"] or piece[0] not in _PUNCTUATION]
    if not kept:  # The answer is itself a punctuation mark.
        kept = pieces
    return tuple(_value(piece) for piece in kept)


def _value(piece: re.Match[str]) -> str | Decimal:
    text = piece[0]
    if piece["number"]:
        return Decimal(text.replace(",", ""))
    return _NUMBER_OF_WORD.get(text, text)
