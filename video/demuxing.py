"""Open a video file and read its packets, which hold the compressed frames. Times are ticks of the time base."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import av
from av.container import InputContainer
from av.error import FFmpegError
from av.rational import AVRational
from av.stream import Discard

# Playlists (hls, dash, concat) are left out because they name other files and URLs. The audio formats are listed only
# so that their error can say that the file has no picture.
_ALLOWED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,mxf,rm,nut,dv,wtv,swf,gif,apng,webp_anim,ivf,obu,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,mjpeg,mp3,wav,flac,aac"
)
UNORDERED_FORMATS = ("avi", "asf")
"""These containers store when a frame is decoded, but not when it is shown."""
_SETTLING_BYTES = 16_384
"""An MPEG program stream stamps blocks, not frames, so frames this close after a seek may get the wrong times."""


def open_file(path: str, options: dict[str, str] | None = None) -> InputContainer:
    """Open a local file, and forbid FFmpeg to open any other file or URL that it refers to."""
    options = {"protocol_whitelist": "file", "format_whitelist": _ALLOWED_FORMATS, **(options or {})}
    return av.open(f"file:{path}", "r", container_options=options)


def as_pixel_aspect(stated: AVRational) -> Fraction:
    """Convert one of PyAV's ratios. Pixels are square where it is unset."""
    return Fraction(stated.numerator, stated.denominator) if stated else Fraction(1)


@dataclass(frozen=True, kw_only=True)
class Track:
    """All that is needed to find the frames of one video stream."""

    path: str
    format: str
    """FFmpeg's name for the container."""
    index: int
    """The stream's position in the container."""
    time_base: Fraction
    """The length of a tick, in seconds."""
    start: int
    """When the first frame is shown."""
    interval: int
    """The usual time between frames."""
    size: tuple[int, int]
    """Width and height at the start, in square pixels and before any rotation."""
    pixel_aspect: Fraction
    """A pixel's width over its height."""
    timed: bool
    """Whether packets say when they are shown. If not, the stream can only be decoded from its beginning."""
    interlaced: bool
    open_options: dict[str, str]

    def open(self) -> tuple[InputContainer, av.VideoStream]:
        """Open the file so that only this stream's packets are read."""
        container = open_file(self.path, self.open_options)
        for stream in container.streams:
            if stream.index != self.index:
                stream.discard = Discard.all
        return container, cast(av.VideoStream, container.streams[self.index])


class Demuxer:
    """Reads a track's packets from wherever they are needed."""

    def __init__(self, track: Track) -> None:
        self.track = track
        self._open()

    def _open(self) -> None:
        self.container, self.stream = self.track.open()
        self.at_beginning = True

    def close(self) -> None:
        self.container.close()

    def seek_attempts(self, target: int) -> Iterator[Iterator[av.Packet]]:
        """Seek ever further before `target`, and each time yield the packets from the next keyframe on.

        One seek is not enough, because it may land late: some indexes hold decoding times, and MPEG-TS has no index.
        The last attempt reads from the beginning of the file.
        """
        one_second = int(1 / self.track.time_base) + 1
        step_back = one_second // 4 + 1
        while self.track.timed and target > self.track.start:
            self.at_beginning = False
            try:
                self.container.seek(target, stream=self.stream)
            except FFmpegError:
                pass
            else:
                yield self._packets_from_keyframe()
            target -= step_back
            step_back *= 3
        if not self.at_beginning:
            self.close()
            self._open()
        yield self._packets_from_keyframe()

    def _packets_from_keyframe(self) -> Iterator[av.Packet]:
        bytes_to_skip = 0
        if self.track.format == "mpeg" and not self.at_beginning:
            bytes_to_skip = _SETTLING_BYTES
        # FFmpeg guesses the presentation times that these formats lack, and for H.264 its guess is one frame late.
        use_decoding_times = self.track.timed and self.track.format in UNORDERED_FORMATS
        found_keyframe = False
        for packet in self.container.demux(self.stream):
            if not found_keyframe:
                found_keyframe = packet.is_keyframe and bytes_to_skip <= 0
            bytes_to_skip -= packet.size
            if use_decoding_times:
                packet.pts = packet.dts
            if found_keyframe and packet.size:
                yield packet
