"""What the policy sees in one turn."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import gymnasium
import numpy as np

from .video import Video


@dataclass(frozen=True)
class Frame:
    """A moment of a video. Pixels are decoded only on demand, so a frame met before costs nothing."""

    video: Video = field(compare=False, repr=False)
    time_s: float
    path: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", str(self.video.path))

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in pixels."""
        return self.video.size

    def pixels(self) -> np.ndarray:
        return self.video.frames_at([self.time_s])[0]


@dataclass(frozen=True, kw_only=True)
class Observation:
    instructions: str
    """Our own text: the system message."""
    parts: tuple[str | Frame, ...]
    """The user message. Its text comes in part from users and models, and is never markup."""
    letters: str
    """The letters of the question's options."""
    grammar: str
    """The valid replies, in llguidance's Lark syntax."""
    max_new_tokens: int
    must_answer: bool

    @property
    def frames(self) -> list[Frame]:
        return [part for part in self.parts if isinstance(part, Frame)]

    @property
    def text(self) -> str:
        """The user message without its frames."""
        return "".join(part for part in self.parts if isinstance(part, str))


class ObservationSpace(gymnasium.Space[Observation]):
    def contains(self, x: Any) -> bool:
        return isinstance(x, Observation)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObservationSpace)


class TokenCost(Protocol):
    """What a model charges for its input. The environment knows no tokenizer, so the policy lends it this."""

    def frame_tokens(self, size: tuple[int, int]) -> int: ...

    def text_tokens(self, text: str) -> int: ...


@dataclass(frozen=True)
class EstimatedCost:
    """For a model whose tokenizer is not at hand: a token per 28 x 28 pixels, and per three bytes of text."""

    max_pixels: int

    def frame_tokens(self, size: tuple[int, int]) -> int:
        return -(-min(size[0] * size[1], self.max_pixels) // 784)

    def text_tokens(self, text: str) -> int:
        return -(-len(text.encode()) // 3)
