"""Read which option a free-form answer names.

We find every mention of an option, by its letter or by its text, and join neighbouring mentions such as "A or C". The
words around each mention then tell whether it is stated as the answer, denied, or only named.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from ..question import comparable, letters_of
from .markup import boxed_answers, undecorated

_WINDOW = 48
"""The number of characters of context that are read beside a mention. A fixed window keeps the time linear."""

# Turns curly apostrophes and full-width brackets and colons into ASCII, and deletes Markdown's emphasis.
_TO_PLAIN = str.maketrans("\u2019\uff08\uff09\uff1a", "'():", "*`")

# A whole reply that is one letter, such as "b", "(B)." or "Option B".
_BARE_LETTER = re.compile(r"[\W_]*+(?:(?:option|choice)\W++)?([a-z])[\W_]*+", re.IGNORECASE)

# A letter that may name an option: a capital that stands alone, or a small letter where a label is expected.
_LETTER = r"""(?<![A-Za-z\d'°-])(?<!\b[A-Za-z]\.)[A-Z](?![A-Za-z\d]|['-][A-Za-z]|\.[A-Za-z]\.)
    | (?<=\s\()[a-z](?=\)) | (?<=^\()[a-z](?=\)) | ^[a-z](?=[.):]\s|\ or\ [a-z]\b)
    | (?:(?<=\bis\ )|(?<=:\ )|(?<=\bor\ )|(?<=[Oo]ption\ ))[a-z](?=[.,)]?$|[.,)]\s|\ or\ )"""

# What may lie between a phrase and the mention that follows it, such as a colon, a bracket or the word "option".
_LEAD = r"""[\s:=("'\[{$]*(?:(?:option|choice|letter|the|an?|\\text(?:bf)?)\b[\s("'\[{]*)*$"""

# Phrases before a mention. They state it ("the answer is"), correct an earlier one ("wait"), or deny it ("not").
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

# Phrases after a mention. They reject it ("is wrong") or endorse it ("is correct").
_REJECTED = re.compile(
    r"[)\]\"']* (?:(?:is|are|was|seems?|does|do)"
    r"(?:n't| not| wrong| incorrect| false| unlikely| ruled out)|can't|cannot)\b"
)
_ENDORSED = re.compile(r"[)\]\"']* is (?:the )?(?:correct|right|best|answer)\b")

# What lies between two mentions that belong together: a list ("A or C"), or a label and its text ("B. red").
_LISTED = re.compile(
    r"[ )\],/&(\[]*|\W*(?:(?:(?:or|and|nor|maybe|perhaps|possibly)\W+)+)(?:(?:option|the|an?)\W+)?", re.IGNORECASE
)
_LABELLING = re.compile(r"[ .:)\]\"'(-]*")

# Context that tells an ordinary word ("A dog runs") from an option's letter ("A is right", "option A shows").
_AS_A_WORD = re.compile(r" (?!(?:or|and|nor|because|since|as)\b)[a-z\d]")
_AS_A_SUBJECT = re.compile(r" (?:is|was|seems|looks|fits|matches|would)\b")
_AS_A_LABEL = re.compile(r"\b(?:option|choice) $", re.IGNORECASE)

# Some benchmarks call a person by a letter, as in the option "C opens the door".
_PERSON = re.compile(r"\b([B-HJ-Z]) [a-z]")

# An option that is made of the labels of events, such as "(c)(a)(b)" or "B -> A -> C".
_MADE_OF_LETTERS = re.compile(r"\W*+[A-Za-z](?:\W++(?:(?:and|then)\W++)?[A-Za-z](?!\w))++\W*+")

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
    """Whether a letter was written, and not only an option's text."""
    by_text: bool = False
    """Whether an option's text was written."""


def read_choice(text: str, options: Sequence[str]) -> str | None:
    """Return the letter of the one option that `text` names, or None if it names none or several.

    A box outranks a stated answer ("the answer is B"), which outranks other letters, and letters outrank quoted option
    texts. Options that are denied ("not A", "C is wrong") do not count.
    """
    named = set().union(*(_letters_in(box, options) for box in boxed_answers(text))) or _letters_in(text, options)
    if len(named) == 1 and named.issubset(ascii_uppercase[: len(options)]):
        return named.pop()
    return None


def _letters_in(text: str, options: Sequence[str]) -> set[str]:
    plain = _plain(undecorated(text))
    valid_letters = set(ascii_uppercase[: len(options)])
    bare = _BARE_LETTER.fullmatch(plain)
    if bare and bare[1].upper() in valid_letters:
        return {bare[1].upper()}

    # The whole reply may be one option's text.
    named = set(letters_of(text.strip(), options)) if _plain(text) else set()
    return named or _named_letters(plain, [_plain(undecorated(option)) for option in options])


def _plain(text: str) -> str:
    """Remove emphasis, and squeeze the spaces in each line."""
    lines = text.translate(_TO_PLAIN).splitlines()
    return "\n".join(" ".join(line.split()) for line in lines).strip()


def _named_letters(text: str, options: Sequence[str]) -> set[str]:
    """Return the letters of the options that `text` names in the strongest way that it names any."""
    valid_letters = ascii_uppercase[: len(options)]
    stated: set[str] = set()
    named_by_letter: set[str] = set()
    named_by_text: set[str] = set()
    # Where options are made of letters, a letter by itself is more often a part of one than its name.
    made_of_letters = any(map(_MADE_OF_LETTERS.fullmatch, options))
    for mention in _join_neighbours(text, _mentions(text, options)):
        before = _text_before(text, mention.start)
        if _DENIAL.search(before) or _REJECTED.match(text, mention.end):
            continue
        is_stated = _CUE.search(before) or _ENDORSED.match(text, mention.end)
        may_replace_stated = is_stated or (stated and mention.by_letter)
        if may_replace_stated and _CORRECTION.search(before):
            stated = set(mention.letters)
        elif is_stated:
            stated |= mention.letters
        elif not mention.by_letter or (made_of_letters and mention.by_text):
            named_by_text |= mention.letters
        elif min(mention.letters) in valid_letters:
            named_by_letter |= mention.letters

    if stated:
        return stated
    if named_by_letter and not (made_of_letters and named_by_text):
        return named_by_letter
    # "I cannot tell if it is red" quotes an option without choosing it.
    if _REFUSAL.search(text):
        return set()
    return named_by_text


def _mentions(text: str, options: Sequence[str]) -> Iterator[_Mention]:
    """Find each option's text and each letter in `text`, in order."""
    letters_as_text = set(ascii_uppercase[: len(options)].lower())
    phrases = {comparable(option) for option in options} - letters_as_text - {""}
    # Option texts are matched first and longest first, so that the C of "vitamin C" is not taken for a letter.
    longest_first = sorted(phrases, key=len, reverse=True)
    any_phrase = "|".join(map(re.escape, longest_first)) or "(?!)"  # The pattern (?!) matches nothing.
    pattern = rf"(?<!\w)(?<!\d\.)(?P<quote>(?i:{any_phrase}))(?!\w|\.\d) | {_LETTER}"
    people = set(_PERSON.findall("\n".join(options)))
    event_labels = set(re.findall(r"\b[a-z]\b", " ".join(filter(_MADE_OF_LETTERS.fullmatch, options))))
    for match in re.finditer(pattern, text, re.VERBOSE):
        start, end = match.span()
        if match["quote"]:
            yield _Mention(set(letters_of(match[0], options)), start, end, by_letter=False, by_text=True)
        elif match[0] not in event_labels and not _is_word(text, start, people):
            yield _Mention({match[0].upper()}, start, end, by_letter=True)


def _is_word(text: str, position: int, people: set[str]) -> bool:
    """Whether the letter at `position` is the article "A", the pronoun "I" or somebody's name."""
    letter = text[position]
    before = _text_before(text, position)
    if not _AS_A_WORD.match(text, position + 1) or _AS_A_LABEL.search(before):
        return False
    if letter == "A":
        # The article has a capital only where a sentence starts.
        is_mid_sentence = re.search("[a-z] $", before)
        return not is_mid_sentence and not _AS_A_SUBJECT.match(text, position + 1)
    return letter == "I" or letter in people


def _text_before(text: str, position: int) -> str:
    return text[max(0, position - _WINDOW) : position]


def _join_neighbours(text: str, mentions: Iterator[_Mention]) -> list[_Mention]:
    joined: list[_Mention] = []
    for mention in mentions:
        if not joined or not _belong_together(text, joined[-1], mention):
            joined.append(mention)
            continue
        previous = joined[-1]
        # A text that several options share is settled by the letter beside it.
        is_settled = previous.by_letter and previous.letters.issubset(mention.letters)
        if not is_settled:
            previous.letters |= mention.letters
        previous.end = mention.end
        previous.by_letter = previous.by_letter or mention.by_letter
        previous.by_text = previous.by_text or mention.by_text
    return joined


def _belong_together(text: str, first: _Mention, second: _Mention) -> bool:
    """Whether two mentions are items of one list, or a letter followed by an option's text."""
    if second.start - first.end > _WINDOW:
        return False
    gap = text[first.end : second.start]
    if _LISTED.fullmatch(gap):
        return True
    return first.by_letter and not second.by_letter and _LABELLING.fullmatch(gap) is not None
