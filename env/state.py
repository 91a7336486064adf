"""Where an episode stands."""

import math
from dataclasses import dataclass, field

from .observation import Frame
from .video import Video


@dataclass(frozen=True)
class Timeline:
    """A video's frames as the policy counts them: index i is the moment i / fps."""

    video: Video
    duration_s: float
    """Some benchmarks allow only a video's first seconds."""
    fps: float

    def __len__(self) -> int:
        return max(1, math.ceil(round(self.duration_s * self.fps, 6)))

    def frame(self, index: int) -> Frame:
        return Frame(self.video, index / self.fps)

    def index(self, frame: Frame) -> int:
        return round(frame.time_s * self.fps)

    def uniform(self, count: int) -> list[Frame]:
        """The middle frames of `count` equal stretches."""
        return [self.frame((2 * i + 1) * len(self) // (2 * count)) for i in range(count)]


@dataclass(kw_only=True)
class State:
    """All that tools and prompts may depend on. The label is not here."""

    timeline: Timeline
    shown: list[Frame] = field(default_factory=list)
    """The frames of the current prompt."""
    seen: set[Frame] = field(default_factory=set)
    memory: str = ""
    feedback: str = ""
    turns: int = 0
    """Replies so far."""
    affordable: int = 0
    """How many more frames the token budget pays for; 0 when the policy must answer."""

    @property
    def seen_indices(self) -> list[int]:
        return sorted({self.timeline.index(frame) for frame in self.seen})
