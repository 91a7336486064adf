"""What a model sees in one turn."""

from collections.abc import Sequence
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
    region: tuple[int, int, int, int] | None = None
    """A crop's left, top, right and bottom, in the source's pixels."""
    path: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", str(self.video.path))

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in pixels."""
        if self.region is None:
            return self.video.size
        left, top, right, bottom = self.region
        return right - left, bottom - top

    def pixels(self) -> np.ndarray:
        return read_frames([self])[0]


def read_frames(frames: Sequence[Frame]) -> list[np.ndarray]:
    """The pixels of frames of one video, decoded in one pass."""
    images = frames[0].video.frames_at([frame.time_s for frame in frames])
    regions = [frame.region for frame in frames]
    return [image[box[1] : box[3], box[0] : box[2]].copy() if box else image for image, box in zip(images, regions)]


@dataclass(frozen=True)
class Look:
    """Frames that are seen together."""

    frames: tuple[Frame, ...]
    query: str = ""
    """What an observer is asked about them. Default: the question itself."""


@dataclass(frozen=True, kw_only=True)
class Observation:
    instructions: str
    """Our own text: the system message."""
    parts: tuple[str | Frame, ...]
    """The user message. Its text comes in part from users and models, and is never markup."""
    letters: str = ""
    """The letters of the question's options."""
    grammar: str = ""
    """The valid replies, in llguidance's Lark syntax; empty if the reply is free text."""
    functions: tuple[dict[str, Any], ...] = field(default=(), compare=False)
    """The tools that an API may call natively."""
    max_new_tokens: int
    must_answer: bool = False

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
