"""A moment of a video, and its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .reader import Video
from .version import FileVersion


@dataclass(frozen=True)
class Frame:
    """A moment of a video. Pixels are decoded only on demand, so making a `Frame` costs nothing."""

    video: Video = field(compare=False, repr=False)
    time_s: float
    """The time on the video's own clock, which starts at 0 for a clip too."""
    region: tuple[int, int, int, int] | None = None
    """A crop's left, top, right and bottom, in the source's pixels."""
    path: str = field(init=False)
    version: FileVersion | None = field(init=False, repr=False)
    """It keeps a frame of a rewritten file from being taken for the old one."""
    file_time_s: float = field(init=False, repr=False)
    """It keeps apart the frames of two clips of one file."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", str(self.video.path))
        object.__setattr__(self, "version", self.video.version)
        object.__setattr__(self, "file_time_s", self.video.file_time_s(self.time_s))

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
    """Return the pixels of several frames of one video, decoded in one pass."""
    images = frames[0].video.frames_at([frame.time_s for frame in frames])
    return [_crop(image, frame.region) for image, frame in zip(images, frames)]


def _crop(image: np.ndarray, region: tuple[int, int, int, int] | None) -> np.ndarray:
    if not region:
        return image
    left, top, right, bottom = region
    return image[top:bottom, left:right].copy()
