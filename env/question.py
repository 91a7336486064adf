"""A question about a video."""

import re
from dataclasses import dataclass
from string import ascii_uppercase

from ..errors import InputError
from ..video.clock import seconds_of
from ..video.subtitles import Subtitles
from .answer_key import comparable, letters_of, readings, right_letters
from .answers.text import matches

__all__ = ["LABEL_FIELDS", "TIME", "Question", "Span", "comparable", "letters_of", "span_in", "span_text"]

Span = tuple[float, float]
"""A start and an end, in seconds."""

TIME = re.compile(r"(?:[0-9]{1,4}:(?:[0-9]{1,2}:)?[0-9]{1,2}(?:[.,][0-9]+)?|[0-9]+(?:\.[0-9]+)?)")
"""Seconds, or `[hours:]minutes:seconds[.fraction]`."""
LABEL_FIELDS = ("answer", "other_answers", "evidence")
"""What a question is scored against, and the policy is never told."""
_LEAST_IOU = 0.5
"""An answer to a question that asks when is right from this overlap on, which makes accuracy the field's R@0.5."""


@dataclass(frozen=True, kw_only=True)
class Question:
    id: str
    video_path: str
    question: str
    options: tuple[str, ...] = ()
    """The options' texts, without their letters. An open-ended question has none."""
    answer: str | None = None
    """An option's letter, the reference text of an open-ended question, or None where answers are hidden.
    An option that is given as its text or its index becomes its letter."""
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
    frame_rate: float | None = None
    """Pictures a second, if the video is a folder of frames. It is ignored for a file."""

    def __post_init__(self) -> None:
        options = self.options
        if isinstance(options, str) or len(options) == 1 or len(options) > len(ascii_uppercase):
            raise InputError(f'question {self.id!r} takes a list of 2 to 26 options, like ["red", "blue"], or none')
        if self.clip is not None and not 0 <= self.clip[0] < self.clip[1]:
            raise InputError(f"question {self.id!r}: its clip must start at 0 or later, and then end; got {self.clip}")
        is_settled = self.answer is None or (isinstance(self.answer, str) and self._is_settled(self.answer))
        if not is_settled or self.other_answers:
            self._settle_answers()
        if not isinstance(options, tuple):
            object.__setattr__(self, "options", tuple(options))

    def _is_settled(self, answer: str) -> bool:
        if self.options:
            return len(answer) == 1 and 0 <= ascii_uppercase.find(answer) < len(self.options)
        return answer != ""

    def _settle_answers(self) -> None:
        """Write each answer as files are read: an option as its letter, a number as text, and nothing as None."""
        others = [self.other_answers] if isinstance(self.other_answers, str) else self.other_answers
        given = "" if self.answer is None else str(self.answer).strip()
        answer, *also_right = self._settled(given) if given else [None]
        for other in others:
            also_right += self._settled(str(other).strip())
        object.__setattr__(self, "answer", answer)
        object.__setattr__(self, "other_answers", tuple(filter(None, also_right)))

    def _settled(self, answer: str) -> list[str]:
        if not answer or self._is_settled(answer):
            return [answer]
        try:
            found = readings(answer, [str(option) for option in self.options])
            return right_letters(answer, found, found.keys())
        except InputError as error:
            raise InputError(f"question {self.id!r}: {error}") from error

    @property
    def letters(self) -> str:
        return ascii_uppercase[: len(self.options)]

    @property
    def references(self) -> tuple[str, ...]:
        """The distinct right answers. There are none where the answer is hidden."""
        if self.answer is None:
            return ()
        return tuple(dict.fromkeys((self.answer, *self.other_answers)))

    @property
    def asks_when(self) -> bool:
        """Whether the answer is the first span of evidence itself, as in Charades-STA."""
        return bool(self.evidence) and self.answer == span_text(self.evidence[0])

    def is_correct(self, answer: str | None) -> bool:
        """Whether `answer`, a letter or an open-ended text, matches a reference, or overlaps the span asked for."""
        if answer is not None and self.asks_when:
            cited = span_in(answer)
            iou, _iop = self.overlap(cited)
            return iou >= _LEAST_IOU or cited in self.evidence
        return answer is not None and matches(answer, self.references)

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


def span_in(text: str) -> Span | None:
    """Return the span that a text names, such as "3.5 to 9 s" or "0:03-0:09". It must hold exactly two times."""
    times = TIME.findall(text)
    return (seconds_of(times[0]), seconds_of(times[1])) if len(times) == 2 else None


def span_text(span: Span) -> str:
    start, end = span
    return f"{round(float(start), 2)} to {round(float(end), 2)}"
