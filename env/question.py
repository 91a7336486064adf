"""A question about a video."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from .subtitles import Subtitles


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
    evidence: tuple[tuple[float, float], ...] = ()
    """Spans in seconds that show the answer. Never shown to the policy."""
    subtitles: Subtitles | None = None
    usable_duration_s: float | None = None
    """Only this many seconds from the video's start may be sampled; None allows all of it."""

    @property
    def letters(self) -> str:
        return ascii_uppercase[: len(self.options)]

    def is_correct(self, answer: str | None) -> bool:
        """Whether `answer`, a letter or an open-ended text, is right apart from case, spacing and a final full stop."""
        if answer is None or self.answer is None:
            return False
        return comparable(answer) in map(comparable, (self.answer, *self.other_answers))

    def subtitle_at(self, time_s: float) -> str:
        """The subtitle on screen at that time, on one line; empty if there is none."""
        return self.subtitles.at(time_s) if self.subtitles else ""


def comparable(text: str) -> str:
    """The form in which two spellings of one answer are equal."""
    return " ".join(text.split()).removesuffix(".").casefold()


def letters_of(text: str, options: Sequence[str]) -> list[str]:
    """The letters of the options that read `text`. An exact match comes first, as "Co" and "CO" may both be options."""
    pairs = list(zip(ascii_uppercase, options))
    wanted = comparable(text)
    exact = [letter for letter, option in pairs if option == text]
    return exact or [letter for letter, option in pairs if comparable(option) == wanted]
