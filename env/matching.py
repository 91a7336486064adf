"""When two spellings of an open-ended answer are the same answer."""

import re
import unicodedata
from decimal import Decimal

_NUMBER = r"(?:(?<![\w.])-)?(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+|(?<![\w.])(?=\.[0-9]))(?:\.[0-9]+)?"
_PIECE = re.compile(rf"(?P<number>{_NUMBER})|[^\W0-9_]+|\S")
_PUNCTUATION = set(".,;:!?\"'`()[]{}_-\u2010\u2013\u2014\u2018\u2019\u201c\u201d\u3001\u3002\uff01\uff0c\uff1f")
_ARTICLES = ("a", "an", "the")
_COUNTS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_NUMERALS = {word: Decimal(n) for n, word in enumerate(f"{_COUNTS} seventeen eighteen nineteen twenty".split())}


def normalized(text: str) -> tuple[str | Decimal, ...]:
    """Words, numbers and symbols, without case, punctuation or English articles, and with numbers written one way.

    Unlike SQuAD's normalization, it keeps what changes a meaning: 3.5 is not 35, -2 is not 2, and C++ is not C.
    """
    pieces = [
        Decimal(piece[0].replace(",", "")) if piece["number"] else _NUMERALS.get(piece[0], piece[0])
        for piece in _PIECE.finditer(unicodedata.normalize("NFC", text).casefold().replace("\u2212", "-"))
    ]
    words = [piece for piece in pieces if piece not in _PUNCTUATION] or pieces
    # A last word is no article: "vitamin A".
    return (*(word for word in words[:-1] if word not in _ARTICLES), *words[-1:])
