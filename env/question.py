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
    """The options' texts, without their letters. An open-ended question has none."""
    answer: str | None = None
    """An option's letter, the reference text of an open-ended question, or None where answers are hidden."""
    other_answers: tuple[str, ...] = ()
    """Answers that are also right: the letters of options that repeat the right one, or further reference texts."""
    hint: str = ""
    """Text that is shown to the policy after the question."""
    benchmark: str | None = None
    """The benchmark whose official score applies."""
    categories: tuple[tuple[str, str], ...] = ()
    """(dimension, value) pairs, such as ("duration", "long"). A dimension may occur more than once."""
    evidence: tuple[Span, ...] = ()
    """The spans of the video that show the answer. The policy is never told them."""
    subtitles: Subtitles | None = None
    clip: Span | None = None
    """The part of the file that the question is about. The policy sees it as a whole video, whose clock starts at 0.
    `evidence` is on that clock, and `subtitles` are on the file's."""
    usable_duration_s: float | None = None
    """Only this many seconds from the video's start may be sampled; None allows all of it."""

    @property
    def letters(self) -> str:
        return ascii_uppercase[: len(self.options)]

    @property
    def references(self) -> tuple[str, ...]:
        """The distinct right answers. There are none where the answer is hidden."""
        if self.answer is None:
            return ()
        return tuple(dict.fromkeys((self.answer, *self.other_answers)))

    def is_correct(self, answer: str | None) -> bool:
        """Whether `answer`, a letter or an open-ended text, is a reference once both are normalized."""
        return answer is not None and normalized(answer) in map(normalized, self.references)

    def is_evidence(self, time_s: float) -> bool:
        """Whether the time lies in a span of evidence. A span leaves out its end, unless it is a single instant."""
        return any(start <= time_s < end or time_s == start for start, end in self.evidence)

    def overlap(self, cited: Span | None) -> tuple[float, float]:
        """Return NExT-GQA's IoU and IoP: the intersection with the evidence over the union, and over the cited span.

        Each is taken for the span of evidence that makes it highest. An instant inside a span has an IoP of 1.
        """
        if cited is None or not self.evidence:
            return 0.0, 0.0
        start, end = sorted(cited)
        if start == end:
            is_inside = any(first <= start <= last for first, last in self.evidence)
            return 0.0, (1.0 if is_inside else 0.0)
        intersections = [max(0.0, min(end, last) - max(start, first)) for first, last in self.evidence]
        unions = [max(end, last) - min(start, first) for first, last in self.evidence]
        iou = max(intersection / union for intersection, union in zip(intersections, unions))
        iop = max(intersections) / (end - start)
        return iou, iop

    def subtitle_at(self, time_s: float) -> str:
        """Return the subtitle on screen at that time, on one line, or the empty string if there is none."""
        return self.subtitles.at(time_s) if self.subtitles else ""


def comparable(text: str) -> str:
    """Return the form in which two spellings of one option are equal."""
    return " ".join(text.split()).removesuffix(".").casefold()


def letters_of(text: str, options: Sequence[str]) -> list[str]:
    """Return the letters of the options whose text is `text`."""
    lettered_options = list(zip(ascii_uppercase, options))
    # An exact match comes first, because "Co" and "CO" may both be options.
    exact = [letter for letter, option in lettered_options if option == text]
    if exact:
        return exact
    wanted = comparable(text)
    return [letter for letter, option in lettered_options if comparable(option) == wanted]
