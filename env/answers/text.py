"""When two spellings of an open-ended answer are the same answer."""

import re
import unicodedata
from decimal import Decimal

_WITHIN_WORDS = re.compile(r"(?<=[^\W0-9_])[.'\u2019](?=[^\W0-9_])")
_ARTICLE = re.compile(r"(?<![\w-])(?:an?|the)\s+(?!(?:and|or)\b)(?=[^\W0-9_]{2}|[0-9]|\w-\w\w)")
"""Not the letter in "vitamin A", "A, B, C" or "a + b"."""
_PIECE = re.compile(
    r"""(?P<number>(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?<![\w.])(?=\.[0-9]))(?:\.[0-9]+)?)
    | (?P<sign>(?<![\w-])-(?=[^\s-]) | (?<=[0-9])[-:](?=[0-9]))
    | [^\W0-9_]+ | \S""",
    re.VERBOSE,
)
_PUNCTUATION = set(".,;:!?\"'`()[]{}_-\u2010\u2014\u2018\u2019\u201c\u201d\u3001\u3002\uff01\uff0c\uff1f")
_DASHES = str.maketrans("\u2212\u2013", "--")
_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_NUMERALS = {word: Decimal(n) for n, word in enumerate(f"{_COUNTS} seventeen eighteen nineteen twenty".split())}


def normalized(text: str) -> tuple[str | Decimal, ...]:
    """Words, numbers and symbols, without case, punctuation or English articles, and with numbers written one way.

    Unlike SQuAD's normalization, it keeps what changes a meaning: 3.5 is not 35, -2 is not 2, and C++ is not C.
    """
    plain = _WITHIN_WORDS.sub("", unicodedata.normalize("NFC", text).casefold().translate(_DASHES))
    pieces = list(_PIECE.finditer(_ARTICLE.sub("", plain)))
    kept = [piece for piece in pieces if piece["sign"] or piece[0] not in _PUNCTUATION] or pieces
    return tuple(Decimal(p[0].replace(",", "")) if p["number"] else _NUMERALS.get(p[0], p[0]) for p in kept)
