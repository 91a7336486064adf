"""Read a video file's frames as a player shows them."""

import copy
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Literal

import av
import numpy as np
from av.error import FFmpegError
from av.video.reformatter import VideoReformatter

from ..process import usable_cores
from .decoding import read_pictures
from .errors import DamagedStream, VideoError, unreadable
from .probing import check_file, probe
from .version import FileVersion, file_version

__all__ = ["Video", "VideoDecoder", "VideoError", "open_video"]

VideoDecoder = Literal["pyav", "decord"]

_SLACK_S = 0.00075
"""Containers round times to the millisecond. With this added, frame `i` is still the one at `i / fps`."""
_MAX_THREADS = 8
_per_thread = threading.local()


class Video:
    """A local video file, read by time.

    It holds no open file, can be pickled, and can be read from many threads at once.

    Args:
        path: A local file. URLs and playlists are refused.
        decoder: `decord` is for repeating published numbers. It returns wrong frames for some files.
        threads: Most threads that one call decodes on. The default is the number of usable cores, up to 8.

    Raises:
        VideoError: The file is missing, empty, truncated or has no picture.
    """

    def __init__(
        self, path: str | os.PathLike[str], decoder: VideoDecoder = "pyav", *, threads: int | None = None
    ) -> None:
        if decoder not in ("pyav", "decord"):
            raise ValueError(f"decoder must be 'pyav' or 'decord', got {decoder!r}")
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, got {threads}")
        self.path = Path(path)
        self.decoder = decoder
        self.threads = threads or min(usable_cores(), _MAX_THREADS)
        check_file(path)
        self.version = file_version(path)
        with self._as_video_errors():
            probed = probe(self.path)
        self._track = probed.track
        self._origin = probed.origin
        self.start_s = 0.0
        """The time in the file at which this video starts. Only a clip starts later than 0."""
        self.duration_s = self._seconds(probed.end)
        self._latest_s = self.duration_s
        """The latest time in the file that is ever read."""
        self._size: tuple[int, int] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Video) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return self.path, self.version, self.decoder, self.start_s, self.duration_s

    def __repr__(self) -> str:
        return f"Video({str(self.path)!r})"

    def clip(self, start_s: float, end_s: float) -> "Video":
        """Return a part of this video as a whole one, whose clock starts at 0. Bounds outside it are clamped."""
        first_s = max(start_s, 0.0)
        duration_s = round(min(end_s, self.duration_s) - first_s, 6)
        if not duration_s > 0:
            cause = f"the clip from {start_s:g} s to {end_s:g} s holds none of its {self.duration_s:g} s"
            raise unreadable(
                self.path, cause, "Check that the bounds are in seconds, and that the video is not yet cut"
            )
        part = copy.copy(self)
        part.start_s = self.start_s + first_s
        part.duration_s = duration_s
        # The frame that appears at the very end of a clip is the first one after it.
        part._latest_s = part.start_s + max(duration_s - 2 * _SLACK_S, 0.0)
        return part

    def file_time_s(self, time_s: float) -> float:
        """Convert a time in this video to the time in its file at which the frame is read."""
        # Rounding makes clips agree on a moment that they share, which 0.1 + 0.2 and 0.3 would not.
        return min(round(self.start_s + max(time_s, 0.0), 9), self._latest_s)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height as displayed. The first use decodes a frame, as only frames carry the rotation."""
        # This is not a cached_property, which before Python 3.12 would make all videos wait on one lock.
        if self._size is None:
            _, first_image = self._read_pyav([0.0])[0]
            height, width, _ = first_image.shape
            self._size = (width, height)
        return self._size

    def frames_at(self, seconds: Sequence[float]) -> list[np.ndarray]:
        """Return the frame on screen at each time, upright and in proportion, as RGB uint8 [height, width, 3].

        Times may come in any order and may repeat. Those before the start give the first frame, and those at or past
        the end give the last.
        """
        return [image for _, image in self.timed_frames_at(seconds)]

    def timed_frames_at(self, seconds: Sequence[float]) -> list[tuple[float, np.ndarray]]:
        """Return the same frames as `frames_at`, each paired with the time at which it first appears."""
        if any(math.isnan(time_s) for time_s in seconds):
            raise ValueError(f"times must be numbers, got {list(seconds)}")
        times_s = [self.file_time_s(float(time_s)) + _SLACK_S for time_s in seconds]
        if not times_s:
            return []
        read = self._read_decord if self.decoder == "decord" else self._read_pyav
        return [(max(appears_s - self.start_s, 0.0), image) for appears_s, image in read(times_s)]

    def _read_pyav(self, times_s: list[float]) -> list[tuple[float, np.ndarray]]:
        track = self._track
        ticks_per_s = float(1 / track.time_base)
        targets = [max(self._origin + int(time_s * ticks_per_s), track.start) for time_s in times_s]
        with self._as_video_errors():
            pictures = read_pictures(track, targets, lambda frame: _render(frame, track.size), self.threads)
        frames = []
        seen_pts = set()
        for target in targets:
            pts, image = pictures[target]
            if pts in seen_pts:
                # A repeated frame is copied, so that drawing on one does not change the other.
                image = image.copy()
            seen_pts.add(pts)
            frames.append((self._seconds(pts), image))
        return frames

    def _read_decord(self, times_s: list[float]) -> list[tuple[float, np.ndarray]]:
        try:
            import decord  # pyright: ignore[reportMissingImports]
        except ImportError as error:
            raise unreadable(self.path, "decord is not installed", "Run `pip install decord`, or use pyav") from error
        try:
            reader = decord.VideoReader(self._track.path, num_threads=self.threads)
            starts_s = reader.get_frame_timestamp(range(len(reader)))[:, 0].astype(float)
            # Shift decord's clock so that its first frame starts when ours does.
            starts_s += self._seconds(self._track.start) - starts_s[0]
            frames_started = np.searchsorted(starts_s, times_s, side="right")
            indices = np.maximum(frames_started - 1, 0)
            images = reader.get_batch(indices).asnumpy()
        except (decord.DECORDError, RuntimeError, AssertionError) as error:
            raise unreadable(self.path, "decord cannot decode it", "Use the default decoder, pyav") from error
        frames = []
        for index, image in zip(indices, images, strict=True):
            frame = av.VideoFrame.from_numpy_buffer(image)
            frames.append((float(starts_s[index]), _render(frame, self.size)))
        return frames

    def _seconds(self, ticks: int) -> float:
        """Convert a time in the stream to the seconds that a player would show."""
        return float((ticks - self._origin) * self._track.time_base)

    @contextmanager
    def _as_video_errors(self) -> Iterator[None]:
        """Turn a failure to read the file into a `VideoError` that gives the cause and the remedy."""
        try:
            yield
        except OSError as error:
            raise unreadable(self.path, error.strerror or str(error), "Check the file and its permissions") from error
        except (FFmpegError, DamagedStream) as error:
            cause = str(error) if isinstance(error, DamagedStream) else "it is truncated, damaged or not a video file"
            raise unreadable(self.path, cause, "Download or copy the video again") from error


def _render(frame: av.VideoFrame, size: tuple[int, int]) -> np.ndarray:
    """Convert a decoded frame to upright RGB pixels. `size` is the width and height before any rotation."""
    # Each thread keeps its converter, because setting one up costs more than converting a small frame.
    if not hasattr(_per_thread, "reformatter"):
        _per_thread.reformatter = VideoReformatter()
    image = _per_thread.reformatter.reformat(frame, *size, "rgb24", threads=1).to_ndarray()
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is not None:
        image = _turn_upright(image, bytes(display_matrix))
    return np.ascontiguousarray(image)


def _turn_upright(image: np.ndarray, display_matrix: bytes) -> np.ndarray:
    """Rotate by quarter turns and mirror, as FFmpeg's 3 x 3 display matrix says."""
    # The matrix moves the point (x, y) to (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(display_matrix, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        image = image.transpose(1, 0, 2)
        mirror_x = c < 0
        mirror_y = b < 0
    else:
        mirror_x = a < 0
        mirror_y = d < 0
    if mirror_x:
        image = image[:, ::-1]
    if mirror_y:
        image = image[::-1]
    return image


def open_video(path: str, decoder: VideoDecoder) -> Video:
    """Open a video once for all the episodes that watch it, and again if the file changes."""
    return _open_cached(path, decoder, file_version(path))


@lru_cache(maxsize=4096)
def _open_cached(path: str, decoder: VideoDecoder, version: FileVersion | None) -> Video:
    """`version` is only part of the cache's key, so that a rewritten file is opened again."""
    return Video(path, decoder)
