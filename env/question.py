"""A question about a video."""

from dataclasses import dataclass
from string import ascii_uppercase


@dataclass(frozen=True, kw_only=True)
class Question:
    id: str
    video_path: str
    question: str
    options: tuple[str, ...] = ()
    """Without letter prefixes; empty if the question is open-ended."""
    answer: str | None = None
    """An option's letter, the reference text of an open-ended question, or None where answers are hidden."""

    @property
    def letters(self) -> str:
        return ascii_uppercase[: len(self.options)]

    def is_correct(self, answer: str | None) -> bool:
        return answer is not None and self.answer is not None and answer.casefold() == self.answer.casefold()
