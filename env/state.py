"""Where an episode stands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..video.frame import Frame
from ..video.reader import Video
from .observation import Look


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

    def index(self, frame: Frame) -> int | None:
        """None for a crop, or a frame between two indices."""
        index = round(frame.time_s * self.fps)
        return index if frame.region is None and index / self.fps == frame.time_s else None

    def uniform(self, count: int) -> list[Frame]:
        """The middle frames of `count` equal stretches, or all the frames if there are fewer."""
        count = min(count, len(self))
        return [self.frame((2 * i + 1) * len(self) // (2 * count)) for i in range(count)]


@dataclass(frozen=True, kw_only=True)
class State:
    """All that tools and prompts may depend on. The label is not here. A step makes a new state."""

    timeline: Timeline
    shown: tuple[Frame, ...] = ()
    """The frames of the current prompt, or those that the observer reports on."""
    seen: frozenset[Frame] = frozenset()
    frames_spent: int = 0
    """Frames shown so far; one that is shown again counts again."""
    report: str = ""
    """What the observer said about the frames shown."""
    memory: str = ""
    subjects: str = ""
    feedback: str = ""
    turns: int = 0
    """Replies so far."""
    affordable: int = 0
    """How many more frames the budgets pay for; 0 when the policy must answer."""

    @property
    def seen_indices(self) -> list[int]:
        return sorted(index for index in map(self.timeline.index, self.seen) if index is not None)

    def showing(self, looks: Sequence[Look]) -> "State":
        frames = tuple(frame for look in looks for frame in look.frames)
        return replace(self, shown=frames, seen=self.seen.union(frames), frames_spent=self.frames_spent + len(frames))
