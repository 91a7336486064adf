"""A question about a video."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from ..video.subtitles import Subtitles
from .answers.text import normalized

Span = tuple[float, float]
"""A start and an end, in seconds."""


@dataclass(frozen=True, kw_only=True)
class Question:
    id: str
    video_path: str
    question: str
    options: tuple[str, ...] = ()
    """Without letter prefixes; empty if the question is open-ended."""
    answer: str | None = None
    """An option's letter, the reference text of an open-ended question, or None where answers are hidden."""
    other_answers: tuple[str, ...] = ()
    """Also right: the letters of options that repeat the right one, or further reference texts."""
    hint: str = ""
    """Shown to the policy after the question."""
    benchmark: str | None = None
    """The benchmark whose official score applies."""
    categories: tuple[tuple[str, str], ...] = ()
    """(dimension, value) pairs, such as ("duration", "long"). A dimension may occur more than once."""
    evidence: tuple[Span, ...] = ()
    """Spans that show the answer. Never shown to the policy."""
    subtitles: Subtitles | None = None
    usable_duration_s: float | None = None
    """Only this many seconds from the video's start may be sampled; None allows all of it."""

    @property
    def letters(self) -> str:
        return ascii_uppercase[: len(self.options)]

    @property
    def references(self) -> tuple[str, ...]:
        """The right answers; none where they are hidden."""
        return () if self.answer is None else tuple(dict.fromkeys((self.answer, *self.other_answers)))

    def is_correct(self, answer: str | None) -> bool:
        """Whether `answer`, a letter or an open-ended text, is a reference once both are normalized."""
        return answer is not None and normalized(answer) in map(normalized, self.references)

    def is_evidence(self, time_s: float) -> bool:
        return any(start <= time_s < end or time_s == start for start, end in self.evidence)

    def overlap(self, cited: Span | None) -> tuple[float, float]:
        """NExT-GQA's IoU and IoP: the intersection with the evidence over the union, and over the cited span.

        Each is taken for its best span. An instant inside a span has an IoP of 1.
        """
        if cited is None or not self.evidence:
            return 0.0, 0.0
        start, end = sorted(cited)
        if start == end:
            return 0.0, float(any(first <= start <= last for first, last in self.evidence))
        shared = [max(0.0, min(end, last) - max(start, first)) for first, last in self.evidence]
        unions = [max(end, last) - min(start, first) for first, last in self.evidence]
        return max(part / union for part, union in zip(shared, unions)), max(shared) / (end - start)

    def subtitle_at(self, time_s: float) -> str:
        """The subtitle on screen at that time, on one line; empty if there is none."""
        return self.subtitles.at(time_s) if self.subtitles else ""


def comparable(text: str) -> str:
    """The form in which two spellings of one option are equal."""
    return " ".join(text.split()).removesuffix(".").casefold()


def letters_of(text: str, options: Sequence[str]) -> list[str]:
    """The letters of the options that read `text`. An exact match comes first, as "Co" and "CO" may both be options."""
    pairs = list(zip(ascii_uppercase, options))
    wanted = comparable(text)
    exact = [letter for letter, option in pairs if option == text]
    return exact or [letter for letter, option in pairs if comparable(option) == wanted]
