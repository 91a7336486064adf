"""Read which option a free-form answer names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from ..question import comparable, letters_of

_WINDOW = 48
"""Characters of context read on each side of a mention. A fixed window keeps the whole reading linear."""

_EMPHASIS = str.maketrans("\u2019\uff08\uff09\uff1a", "'():", "*`")
_BARE = re.compile(r"[\W_]*+(?:(?:option|choice)\W++)?([a-z])[\W_]*+", re.IGNORECASE)
_LETTER = r"""(?<![A-Za-z\d'°-])(?<!\b[A-Za-z]\.)[A-Z](?![A-Za-z\d]|['-][A-Za-z]|\.[A-Za-z]\.)
    | (?<=\s\()[a-z](?=\)) | (?<=^\()[a-z](?=\)) | ^[a-z](?=[.):]\s|\ or\ [a-z]\b)
    | (?:(?<=\bis\ )|(?<=:\ )|(?<=\bor\ )|(?<=[Oo]ption\ ))[a-z](?=[.,)]?$|[.,)]\s|\ or\ )"""
_LEAD = r"""[\s:=("'\[{$]*(?:(?:option|choice|letter|the|an?|\\text(?:bf)?)\b[\s("'\[{]*)*$"""
_CUE = re.compile(
    rf"(?:\b(?:answer|choice|option)(?:\"?\s*:|\s+(?:is|would be|should be|must be))|\b(?:choose|pick|select|go with)"
    rf"|\banswer|\\boxed|\b(?:so|therefore|thus|hence),?(?: it is| it's)?)(?: (?:probably|likely|clearly))?{_LEAD}",
    re.IGNORECASE,
)
_CORRECTION = re.compile(rf"\b(?:actually|wait|correction|final)\b[\w\s,.']{{0,24}}{_LEAD}", re.IGNORECASE)
_DENIAL = re.compile(
    r"(?:\b(?:not|no|neither|nor|never|cannot|than|instead of|unlike|except|rules? out|eliminate)|n't)"
    rf"(?: (?:be|choose|pick|select|think it is|think it's|think the answer is))?(?!:){_LEAD}",
    re.IGNORECASE,
)
_REJECTED = re.compile(
    r"[)\]\"']* (?:(?:is|are|was|seems?|does|do)"
    r"(?:n't| not| wrong| incorrect| false| unlikely| ruled out)|can't|cannot)\b"
)
_ENDORSED = re.compile(r"[)\]\"']* is (?:the )?(?:correct|right|best|answer)\b")
_LISTED = re.compile(
    r"[ )\],/&(\[]*|\W*(?:(?:(?:or|and|nor|maybe|perhaps|possibly)\W+)+)(?:(?:option|the|an?)\W+)?", re.IGNORECASE
)
_LABELLING = re.compile(r"[ .:)\]\"'(-]*")
_AS_A_WORD = re.compile(r" (?!(?:or|and|nor|because|since|as)\b)[a-z\d]")
_AS_A_SUBJECT = re.compile(r" (?:is|was|seems|looks|fits|matches|would)\b")
_AS_A_LABEL = re.compile(r"\b(?:option|choice) $", re.IGNORECASE)
_REFUSAL = re.compile(
    r"\b(?:cannot|can't|unable|no idea|not sure|not know|don't know|unclear|none of)\b", re.IGNORECASE
)


@dataclass
class _Mention:
    """Options named in one breath, such as "B", "B. red" or "A or C"."""

    letters: set[str]
    start: int
    end: int
    by_letter: bool


def read_choice(text: str, options: Sequence[str]) -> str | None:
    """Return the letter of the one option that `text` names, or None if it names none or several.

    A stated answer ("the answer is B") outranks other letters, and letters outrank quoted option texts. Options that
    are denied ("not A", "C is wrong") do not count.
    """
    plain, letters = _plain(text), set(ascii_uppercase[: len(options)])
    if (bare := _BARE.fullmatch(plain)) and bare[1].upper() in letters:
        return bare[1].upper()
    named = set(letters_of(text.strip(), options) if plain else "") or _named(plain, [_plain(o) for o in options])
    return named.pop() if len(named) == 1 and named <= letters else None


def _plain(text: str) -> str:
    lines = text.translate(_EMPHASIS).splitlines()
    return "\n".join(" ".join(line.split()) for line in lines).strip()


def _named(text: str, options: Sequence[str]) -> set[str]:
    stated: set[str] = set()
    lettered: set[str] = set()
    quoted: set[str] = set()
    for mention in _joined(text, _mentions(text, options)):
        before = text[max(0, mention.start - _WINDOW) : mention.start]
        if _DENIAL.search(before) or _REJECTED.match(text, mention.end):
            continue
        cued = _CUE.search(before) or _ENDORSED.match(text, mention.end)
        if _CORRECTION.search(before) and (cued or (stated and mention.by_letter)):
            stated = set(mention.letters)
        elif cued:
            stated |= mention.letters
        elif not mention.by_letter:
            quoted |= mention.letters
        elif min(mention.letters) in ascii_uppercase[: len(options)]:
            lettered |= mention.letters
    return stated or (set() if _REFUSAL.search(text) and not lettered else lettered or quoted)


def _mentions(text: str, options: Sequence[str]) -> Iterator[_Mention]:
    """Option texts are matched first and longest first, so that the C of "vitamin C" is not taken for a letter."""
    phrases = {comparable(option) for option in options} - set(ascii_uppercase[: len(options)].lower()) - {""}
    quotes = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True))) or "(?!)"
    pattern = rf"(?<!\w)(?<!\d\.)(?P<quote>(?i:{quotes}))(?!\w|\.\d) | {_LETTER}"
    # Some benchmarks call a person by a letter: "C opens the door".
    names = set(re.findall(r"\b([B-HJ-Z]) [a-z]", "\n".join(options)))
    for match in re.finditer(pattern, text, re.VERBOSE):
        start, end = match.span()
        if match["quote"]:
            yield _Mention(set(letters_of(match[0], options)), start, end, by_letter=False)
        elif not _is_word(text, start, names):
            yield _Mention({match[0].upper()}, start, end, by_letter=True)


def _is_word(text: str, at: int, names: set[str]) -> bool:
    """Whether the letter is the article, the pronoun or somebody's name."""
    before = text[max(0, at - _WINDOW) : at]
    if not _AS_A_WORD.match(text, at + 1) or _AS_A_LABEL.search(before):
        return False
    if text[at] == "A":
        # The article has a capital only where a sentence starts.
        return not (_AS_A_SUBJECT.match(text, at + 1) or re.search("[a-z] $", before))
    return text[at] == "I" or text[at] in names


def _joined(text: str, mentions: Iterator[_Mention]) -> list[_Mention]:
    joined: list[_Mention] = []
    for mention in mentions:
        last = joined[-1] if joined else None
        gap = text[last.end : mention.start] if last and mention.start - last.end <= _WINDOW else "\n"
        if last and (
            _LISTED.fullmatch(gap) or (last.by_letter and not mention.by_letter and _LABELLING.fullmatch(gap))
        ):
            # A text that several options share is settled by the letter beside it.
            if not (last.by_letter and last.letters <= mention.letters):
                last.letters |= mention.letters
            last.end, last.by_letter = mention.end, last.by_letter or mention.by_letter
        else:
            joined.append(mention)
    return joined
