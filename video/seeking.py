"""Find and decode the frames on screen at given times. All times here are ticks of the stream's time base.

Reading packets is cheap and decoding them is not. So we first read ahead to learn which packet holds each wanted
frame, then decode only what that packet depends on, one group of pictures per thread. Whenever that does not give
the very frames that were planned, plain decoding of every packet takes over.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.codec.context import ThreadType
from av.container import InputContainer
from av.error import FFmpegError
from av.stream import Discard
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType

Picture = tuple[int, np.ndarray]
"""A frame's presentation time, and its pixels."""
Render = Callable[[av.VideoFrame], np.ndarray]

# Playlists (hls, dash, concat) are left out because they name other files and URLs. The audio formats are here only
# so that their error can say what they are.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,mxf,rm,nut,dv,wtv,swf,gif,apng,ivf,obu,yuv4mpegpipe,"
    "h264,hevc,m4v,mpegvideo,mjpeg,mp3,wav,flac,aac"
)
UNORDERED_FORMATS = ("avi", "asf")
"""These store when a frame is decoded, but not when it is shown."""
_SETTLING_BYTES = 16_384
"""An MPEG program stream stamps blocks, not frames, so the first frames after a seek may get the wrong times."""
_MAX_REORDER = 16
"""No codec stores more than this many frames ahead of one that is shown before them."""
_READ_ON_S = 2
"""Reading this far ahead costs about as much as a seek."""
_PIXELS_PER_THREAD = 4_000_000
"""Less decoding than this does not pay for starting a thread."""


class DamagedStream(Exception):
    """The file opens, but its frames are missing or broken."""


def open_file(path: str, options: dict[str, str] | None = None) -> InputContainer:
    """Open a local file, and nothing that it may refer to."""
    options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS, **(options or {})}
    return av.open(f"file:{path}", "r", container_options=options, metadata_errors="replace")


@dataclass(frozen=True, kw_only=True)
class Track:
    """What it takes to find the frames of one video stream."""

    path: str
    format: str
    index: int
    time_base: Fraction
    start: int
    """When the first frame is shown."""
    interval: int
    """The usual time between frames."""
    size: tuple[int, int]
    """Width and height in square pixels, before any rotation."""
    timed: bool
    """Whether packets say when they are shown. If not, the stream can only be decoded from its beginning."""
    interlaced: bool
    open_options: dict[str, str]

    def open(self) -> tuple[InputContainer, av.VideoStream]:
        container = open_file(self.path, self.open_options)
        for stream in container.streams:
            if stream.index != self.index:
                stream.discard = Discard.all
        return container, cast(av.VideoStream, container.streams[self.index])


@dataclass
class _Run:
    """The packets from one keyframe up to the last wanted frame that depends on it."""

    packets: list[av.Packet]
    wanted: dict[int, int]
    """The presentation time of the frame on screen at each target."""
    plain: bool = False
    """Whether these packets alone may not be enough."""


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

    def approaches(self, target: int) -> Iterator[Iterator[av.Packet]]:
        """Yield the packets from a keyframe on, starting ever further before `target`, and last from the beginning.

        One seek is not enough, as it may land late: some indexes hold decoding times, and MPEG-TS has no index.
        """
        second = int(1 / self.track.time_base) + 1
        step = second // 4 + 1
        while self.track.timed and target > self.track.start:
            self.at_beginning = False
            try:
                self.container.seek(target, stream=self.stream)
            except FFmpegError:
                pass
            else:
                yield self._packets()
            target, step = target - step, step * 3
        if not self.at_beginning:
            self.close()
            self._open()
        yield self._packets()

    def _packets(self) -> Iterator[av.Packet]:
        unsettled = _SETTLING_BYTES if self.track.format == "mpeg" and not self.at_beginning else 0
        # FFmpeg guesses the missing times, one frame late for H.264.
        restamp = self.track.timed and self.track.format in UNORDERED_FORMATS
        started = False
        for packet in self.container.demux(self.stream):
            started = started or (packet.is_keyframe and unsettled <= 0)
            unsettled -= packet.size
            if restamp:
                packet.pts = packet.dts
            if started and packet.size:
                yield packet


class _Planner:
    """Works out which packets each target needs, without decoding any."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer = demuxer
        self._packets: Iterator[av.Packet] = iter(())
        self._held: list[av.Packet] = []
        self._read_on = int(_READ_ON_S / demuxer.track.time_base)
        # The two fields of an interlaced frame may be separate packets, and a run would hold only one.
        self._plain = demuxer.track.interlaced

    def runs(self, targets: list[int]) -> Iterator[_Run]:
        located = ((target, self._locate(target)) for target in targets)
        for _, group in itertools.groupby(located, key=lambda pair: pair[1][0].pts if pair[1] else None):
            run = _Run([], {})
            for target, packets in group:
                run.packets.extend(packets[len(run.packets) :])
                run.wanted[target] = _pts(packets[-1]) if packets else target
            run.plain = self._plain
            yield run

    def _locate(self, target: int) -> list[av.Packet]:
        """Return the packets from a keyframe to the frame on screen at `target`, or none if there is no such frame."""
        if self._held:
            first, last = _pts(self._held[0]), _pts(self._held[-1])
            # A seek may land on the keyframe that we hold, and all that follows it would be read again.
            if target - last < max(self._read_on, last - first) and (packets := self._read_to(target)):
                return packets
        for approach in self._demuxer.approaches(target):
            self._packets, self._held = approach, []
            if packets := self._read_to(target):
                return packets
        return []

    def _read_to(self, target: int) -> list[av.Packet]:
        held = self._held
        later = sum(_pts(packet) > target for packet in held)
        while later <= _MAX_REORDER and (packet := next(self._packets, None)) is not None:
            held.append(packet)
            later += _pts(packet) > target
            # A change of codec settings is with_prefetch once, so only a decoder that sees every packet learns of it.
            self._plain |= packet.is_keyframe and packet.has_sidedata("new_extradata")
        shown = [(_pts(packet), i) for i, packet in enumerate(held) if _pts(packet) <= target and not packet.is_discard]
        if not shown:
            return []
        pts, last = max(shown)
        # In an open GOP, frames stored after a keyframe but shown before it need the keyframe before that one.
        first = next((i for i in range(last, -1, -1) if held[i].is_keyframe and _pts(held[i]) <= pts), None)
        if first is None:
            return []
        self._held = held[first:]
        return held[first : last + 1]


def _pts(packet: av.Packet) -> int:
    if (pts := packet.pts) is None and (pts := packet.dts) is None:
        raise DamagedStream("a frame has no timestamp")
    return pts


def read_pictures(track: Track, targets: Iterable[int], render: Render, threads: int) -> dict[int, Picture]:
    """Return the frame on screen at each target."""
    ordered = sorted(set(targets))
    if not track.timed:
        return _decode_plainly(track, ordered, render)
    with closing(Demuxer(track)) as demuxer:
        runs = _Planner(demuxer).runs(ordered)
        # The longest go first, so that the threads finish together. The rest are read as threads become free.
        ahead = sorted(itertools.islice(runs, 4 * threads), key=lambda run: -len(run.packets))
        pixels = sum(len(run.packets) for run in ahead) * track.size[0] * track.size[1]
        threads = max(min(threads, pixels // _PIXELS_PER_THREAD), 1)
        workers = min(threads, len(ahead))
        if workers == 1:
            return _decode_runs(track, demuxer.stream.codec_context, itertools.chain(ahead, runs), render, threads)
        return _decode_in_parallel(track, itertools.chain(ahead, runs), render, workers, threads // workers)


def _decode_in_parallel(
    track: Track, runs: Iterator[_Run], render: Render, workers: int, threads_each: int
) -> dict[int, Picture]:
    lock = threading.Lock()

    def take() -> _Run | None:
        with lock:
            return next(runs, None)

    def work(_: int) -> dict[int, Picture]:
        # Only an opened file gives a decoder that knows the container's colour tags and rotation.
        container, stream = track.open()
        with container:
            return _decode_runs(track, stream.codec_context, iter(take, None), render, threads_each)

    with ThreadPoolExecutor(workers) as pool:
        return {target: picture for part in pool.map(work, range(workers)) for target, picture in part.items()}


def _decode_runs(
    track: Track, codec: VideoCodecContext, runs: Iterable[_Run], render: Render, threads: int
) -> dict[int, Picture]:
    codec.thread_count, codec.thread_type = threads, ThreadType.AUTO
    pictures: dict[int, Picture] = {}
    for run in runs:
        found = None
        if not run.plain:
            with suppress(FFmpegError, DamagedStream):
                found = _decode_run(codec, run, render)
        pictures |= found or _decode_plainly(track, list(run.wanted), render)
    return pictures


def _decode_run(codec: VideoCodecContext, run: _Run, render: Render) -> dict[int, Picture] | None:
    """Decode no more than the wanted frames need. Return None unless every one of them came out."""
    wanted = set(run.wanted.values())
    # Other decoders take "non-reference" to mean frames that later ones do depend on.
    can_skip = codec.name in ("h264", "hevc")
    images: dict[int, np.ndarray] = {}
    codec.flush_buffers()
    for packet in (*run.packets, None):
        if can_skip and packet is not None:
            codec.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        for frame in _intact(codec.decode(packet)):
            if frame.pts in wanted:
                images[frame.pts] = render(frame)
    if len(images) < len(wanted):
        return None
    return {target: (pts, images[pts]) for target, pts in run.wanted.items()}


def _intact(frames: list[av.VideoFrame]) -> list[av.VideoFrame]:
    if any(frame.is_corrupt for frame in frames):
        raise DamagedStream("a frame is damaged")
    return frames


def _decode_plainly(track: Track, targets: list[int], render: Render) -> dict[int, Picture]:
    """Decode every frame from before the first target to the last, as a player does."""
    with closing(Demuxer(track)) as demuxer:
        for packets in demuxer.approaches(targets[0]):
            frames = _timed_frames(track, demuxer.stream.codec_context, packets)
            first = next(frames, None)
            if first is not None and (first[0] <= targets[0] or demuxer.at_beginning):
                return _pick(first, frames, targets, render)
    raise DamagedStream("no frame can be decoded")


def _timed_frames(
    track: Track, codec: VideoCodecContext, packets: Iterator[av.Packet]
) -> Iterator[tuple[int, av.VideoFrame]]:
    if not codec.is_open:
        codec.thread_count = 1
    time, delay = track.start - track.interval, None
    for packet in itertools.chain(packets, [None]):
        for frame in _intact(codec.decode(packet)):
            stamp = frame.pts if track.timed else frame.dts
            if stamp is None:
                time += track.interval
            else:
                # Decoding times run ahead of the frames that come out by the decoder's fixed delay.
                if delay is None:
                    delay = 0 if track.timed else stamp - (time + track.interval)
                time = stamp - delay
            yield time, frame


def _pick(
    shown: tuple[int, av.VideoFrame], frames: Iterator[tuple[int, av.VideoFrame]], targets: list[int], render: Render
) -> dict[int, Picture]:
    pictures: dict[int, Picture] = {}
    upcoming = next(frames, None)
    for target in targets:
        while upcoming is not None and upcoming[0] <= target:
            shown, upcoming = upcoming, next(frames, None)
        pictures[target] = shown[0], render(shown[1])
    # A B-frame depends on a later frame, whose damage is reported only when that one comes out.
    while upcoming is not None and upcoming[1].pict_type == PictureType.B:
        upcoming = next(frames, None)
    return pictures
