"""Read a video file's frames as a player shows them."""

import itertools
import math
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Literal

import av
import numpy as np
from av.container import InputContainer
from av.error import FFmpegError
from av.format import Flags
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from ..process import usable_cores
from .seeking import UNORDERED_FORMATS, DamagedStream, Demuxer, Track, open_file, read_pictures

VideoDecoder = Literal["pyav", "decord"]

_SLACK_S = 0.00075
"""Containers round times to the millisecond, and frame `i` must still be the one at `i / fps`."""
_AUDIO_PRIMING_S = 0.1
"""Sound that starts less than this before the picture is its encoder's padding, not a lead-in."""
_MAX_THREADS = 8
_CLOCK_POINTS = 64
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_per_thread = threading.local()


class VideoError(Exception):
    """A video cannot be read. The message names the file, the cause and the remedy."""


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
        _check_file(path)
        with self._explained():
            self._track, self._origin, end = _probe(self.path)
        self.duration_s = self._seconds(end)
        self._size: tuple[int, int] | None = None

    def __repr__(self) -> str:
        return f"Video({str(self.path)!r})"

    @property
    def size(self) -> tuple[int, int]:
        """Width and height as displayed. The first use decodes a frame, as only frames carry the rotation."""
        if self._size is None:  # Before Python 3.12, cached_property would make all videos wait on one lock.
            height, width, _ = self._read_pyav([0.0])[0][1].shape
            self._size = width, height
        return self._size

    def frames_at(self, seconds: Sequence[float]) -> list[np.ndarray]:
        """Return the frame on screen at each time, upright and in proportion, as RGB uint8 [height, width, 3].

        Times may come in any order and may repeat. Those before the start give the first frame, and those at or past
        the end give the last.
        """
        return [image for _, image in self.timed_frames_at(seconds)]

    def timed_frames_at(self, seconds: Sequence[float]) -> list[tuple[float, np.ndarray]]:
        """Return what `frames_at` does, each frame with the time at which it first appears."""
        if any(math.isnan(time_s) for time_s in seconds):
            raise ValueError(f"times must be numbers, got {list(seconds)}")
        times_s = [min(max(float(time_s), 0.0), self.duration_s) + _SLACK_S for time_s in seconds]
        if not times_s:
            return []
        return self._read_decord(times_s) if self.decoder == "decord" else self._read_pyav(times_s)

    def _read_pyav(self, times_s: list[float]) -> list[tuple[float, np.ndarray]]:
        track, ticks_per_s = self._track, float(1 / self._track.time_base)
        targets = [max(self._origin + int(time_s * ticks_per_s), track.start) for time_s in times_s]
        with self._explained():
            pictures = read_pictures(track, targets, lambda frame: _render(frame, track.size), self.threads)
        frames, given = [], set()
        for pts, image in (pictures[target] for target in targets):
            # A repeated frame is copied, so that drawing on one does not change the other.
            frames.append((self._seconds(pts), image.copy() if pts in given else image))
            given.add(pts)
        return frames

    def _read_decord(self, times_s: list[float]) -> list[tuple[float, np.ndarray]]:
        try:
            import decord  # pyright: ignore[reportMissingImports]
        except ImportError as error:
            raise _error(self.path, "decord is not installed", "Run `pip install decord`, or use pyav") from error
        try:
            reader = decord.VideoReader(self._track.path, num_threads=self.threads)
            starts_s = reader.get_frame_timestamp(range(len(reader)))[:, 0].astype(float)
            starts_s += self._seconds(self._track.start) - starts_s[0]
            indices = np.maximum(np.searchsorted(starts_s, times_s, side="right") - 1, 0)
            images = reader.get_batch(indices).asnumpy()
        except (decord.DECORDError, RuntimeError, AssertionError) as error:
            raise _error(self.path, "decord cannot decode it", "Use the default decoder, pyav") from error
        frames = (av.VideoFrame.from_numpy_buffer(image) for image in images)
        return [(float(starts_s[i]), _render(frame, self.size)) for i, frame in zip(indices, frames, strict=True)]

    def _seconds(self, ticks: int) -> float:
        return float((ticks - self._origin) * self._track.time_base)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise _error(self.path, error.strerror or str(error), "Check the file and its permissions") from error
        except (FFmpegError, DamagedStream) as error:
            cause = error if isinstance(error, DamagedStream) else "it is truncated, damaged or not a video file"
            raise _error(self.path, str(cause), "Download or copy the video again") from error


def _error(path: str | os.PathLike[str], cause: str, remedy: str) -> VideoError:
    return VideoError(f"Cannot read video {os.fspath(path)}: {cause}. {remedy}.")


def _check_file(path: str | os.PathLike[str]) -> None:
    if not os.path.exists(path):
        raise _error(path, "there is no such file", "Check the path; a video must be a local file, not a URL")
    # Opening a named pipe would wait for ever.
    if not os.path.isfile(path):
        raise _error(path, "it is not a regular file", "Give the path of a video file")
    if os.path.getsize(path) == 0:
        raise _error(path, "the file is empty", "Download or copy the video again")


def _probe(path: Path) -> tuple[Track, int, int]:
    """Return the video's track, and the ticks at which a player's clock starts and the picture ends."""
    with open_file(str(path.absolute())) as container:
        stream = _main_stream(path, container)
        if _declared_bytes(path, container) > os.path.getsize(path):
            raise DamagedStream("the file is truncated")
        track = _describe(path, container, stream)
        if track.format == "mpegts" and _clock_restarts(path, container, stream):
            remedy = "Repair it with `ffmpeg -i FILE -c copy out.mp4`"
            raise _error(path, "its clock starts again midway, as when recordings are joined", remedy)
        lead_in_s = track.start * track.time_base - Fraction(container.start_time or 0, av.time_base)
        has_lead_in = track.timed and container.start_time is not None and lead_in_s > _AUDIO_PRIMING_S
        origin = track.start - round(lead_in_s / track.time_base) if has_lead_in else track.start
        declared_s = _declared_seconds(container, stream)
    end = _find_end(track, origin + int(declared_s / track.time_base))
    return track, origin, end


def _main_stream(path: Path, container: InputContainer) -> av.VideoStream:
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & stills]
    if not streams:
        raise _error(path, "it has no video stream", "Give a file with a moving picture, not only sound")
    stream = max(streams, key=lambda stream: (stream.frames != 1, bool(stream.disposition & Disposition.default)))
    if stream.codec_context is None:
        raise _error(path, "FFmpeg has no decoder for its codec", "Convert it to H.264")
    if not (stream.width and stream.height):
        raise DamagedStream("no frame can be decoded")
    return stream


def _declared_bytes(path: Path, container: InputContainer) -> float:
    """Return how long the container says that the file is, or 0. FFmpeg reads a cut file without complaint."""
    if container.format.name.startswith("mov"):
        last = [stream.index_entries[-1] for stream in container.streams.video if len(stream.index_entries)]
        return max((entry.pos + entry.size for entry in last), default=0)
    with path.open("rb") as file:
        head = file.read(1024)
    if container.format.name == "avi":
        length = int.from_bytes(head[4:8], "little")
        return 0 if length == 0xFFFFFFFF else length
    if container.format.name == "flv" and len(field := head.partition(b"\x08filesize\x00")[2]) >= 8:
        return struct.unpack_from(">d", field)[0]
    if container.format.name == "asf" and (field := head.partition(_ASF_FILE_PROPERTIES)[2]):
        return int.from_bytes(field[24:32], "little")
    if container.format.name.startswith("matroska") and (field := head.partition(b"\x18\x53\x80\x67")[2]):
        # The Segment's length: leading zeros give the width of the field, and all ones mean unknown.
        width = 9 - field[0].bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(field[:width], "big") & unknown
        return 0 if length == unknown else len(head) - len(field) + width + length
    return 0


def _clock_restarts(path: Path, container: InputContainer, stream: av.VideoStream) -> bool:
    """Whether time runs backwards between points spread over the file. Seeking would land in either part."""
    size, times = os.path.getsize(path), []
    for point in range(_CLOCK_POINTS):
        container.seek(size * point // _CLOCK_POINTS, unsupported_byte_offset=True)
        times += [packet.dts for packet in itertools.islice(container.demux(stream), 1) if packet.dts is not None]
    return times != sorted(times)


def _declared_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base


def _describe(path: Path, container: InputContainer, stream: av.VideoStream) -> Track:
    name, codec = container.format.name, stream.codec_context
    time_base, rate = stream.time_base, stream.guessed_rate or stream.average_rate
    if not time_base:
        raise DamagedStream("its frames have no timestamps")
    timed = not container.format.flags & Flags.no_timestamps.value
    # Without B-frames, frames are shown in the order in which they are decoded.
    timed &= not (name in UNORDERED_FORMATS and codec.has_b_frames)
    aspect = stream.sample_aspect_ratio or 1
    # With these, the header tells a decoder all that it needs, so a later open need not decode frames to find out.
    described = name.startswith(("mov", "matroska")) and codec.name in ("h264", "hevc") and bool(codec.extradata)
    return Track(
        path=str(path.absolute()),
        format=name,
        index=stream.index,
        time_base=time_base,
        start=stream.start_time or 0,
        interval=max(round(1 / (rate * time_base)), 1) if rate else 1,
        size=(max(round(stream.width * aspect), 1), stream.height),
        timed=timed,
        interlaced=codec.field_order > 1,
        open_options={"codec_whitelist": "none", "probesize": "32"} if described else {},
    )


def _find_end(track: Track, declared_end: int) -> int:
    """Return when the last frame ends, from the last packets: a declared duration may be missing or count sound."""
    with closing(Demuxer(track)) as demuxer:
        for packets in demuxer.approaches(declared_end):
            shown = (packet for packet in packets if not packet.is_discard)
            spans = [(packet.pts if track.timed else packet.dts, packet.duration or track.interval) for packet in shown]
            stamped = [(time, length) for time, length in spans if time is not None]
            if track.timed and stamped:
                return sum(max(stamped))
            if len(stamped) == len(spans) > 0:
                return track.start + sum(stamped[-1]) - stamped[0][0]
            if spans:
                return track.start + len(spans) * track.interval
    raise DamagedStream("it has no frames")


def _render(frame: av.VideoFrame, size: tuple[int, int]) -> np.ndarray:
    """Convert to RGB at `size`, then turn and mirror as the frame's display matrix says."""
    # Setting up a converter costs more than converting a small frame.
    if not hasattr(_per_thread, "reformatter"):
        _per_thread.reformatter = VideoReformatter()
    image = _per_thread.reformatter.reformat(frame, *size, "rgb24", threads=1).to_ndarray()
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # (x, y) goes to (ax + cy, bx + dy)
        if abs(b) > abs(a):
            image, a, d = image.transpose(1, 0, 2), c, b
        image = image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(image)


def open_video(path: str, decoder: VideoDecoder) -> Video:
    """Open a video once for all the episodes that watch it, and again if the file changes."""
    return _open_version(path, decoder, os.stat(path).st_mtime_ns if os.path.exists(path) else None)


@lru_cache(maxsize=4096)
def _open_version(path: str, decoder: VideoDecoder, modified: int | None) -> Video:
    return Video(path, decoder)
