"""Write test clips whose frames show their own index."""

import os
from collections.abc import Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.stream import Disposition, Stream

FPS = 25
COUNT = 60
SIZE = (128, 64)
MARK = (200, 40, 60)
"""The colour of the top left quarter, which shows both the orientation and the colour conversion."""
_BITS = 8
_QUIET = {
    "libx264": {"g": "12", "x264-params": "scenecut=0:b-adapt=0"},
    "libx265": {"g": "12", "preset": "ultrafast", "x265-params": "log-level=none:pools=none:scenecut=0"},
    "libsvtav1": {"g": "12", "preset": "12", "svtav1-params": "lp=1"},
    "libvpx-vp9": {"g": "12", "cpu-used": "8"},
}


def picture(index: int, size: tuple[int, int] = SIZE) -> np.ndarray:
    """Return a frame with `index` in binary along its lower half."""
    width, height = size
    image = np.full((height, width, 3), 128, np.uint8)
    image[: height // 2, : width // 2] = MARK
    image[height // 2 :] = 255 * (index >> (np.arange(width) * _BITS // width) & 1)[:, None]
    return image


def index_of(image: np.ndarray) -> int:
    height, width, _ = image.shape
    cells = image[height * 3 // 4, ((np.arange(_BITS) + 0.5) * width / _BITS).astype(int), 1]
    return sum(int(cell > 128) << bit for bit, cell in enumerate(cells))


def mark_of(image: np.ndarray) -> np.ndarray:
    return image[image.shape[0] // 4, image.shape[1] // 4].astype(int)


def write_clip(
    path: Path,
    codec: str = "libx264",
    *,
    options: dict[str, str] | None = None,
    muxer: dict[str, str] | None = None,
    size: tuple[int, int] = SIZE,
    pix_fmt: str = "yuv420p",
    count: int = COUNT,
    times_s: Sequence[float] | None = None,
    rotation: int = 0,
    mirrored: bool = False,
    aspect: Fraction | None = None,
    colour: tuple[str, str] | None = None,
    sound_s: float = 0,
) -> Path:
    """Write a clip that a player shows as `picture(0)`, `picture(1)` and so on, however it is stored."""
    images = [picture(index, size) for index in range(count)]
    images = [np.rot90(image[:, ::-1] if mirrored else image, -rotation // 90) for image in images]
    with _scheduling_kept(), av.open(path, "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, FPS, _QUIET.get(codec, {}) | (options or {}))
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt, stream.codec_context.thread_count = pix_fmt, 1
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if times_s:
            stream.codec_context.time_base = Fraction(1, 1000)
        if sound_s:
            _add_sound(container, sound_s)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            if colour:
                frame = frame.reformat(format=pix_fmt, dst_colorspace=colour[0], dst_color_range=colour[1])
                if index == 0:
                    stream.codec_context.colorspace, stream.codec_context.color_range = (
                        frame.colorspace,
                        frame.color_range,
                    )
            if times_s:
                frame.pts, frame.time_base = round(times_s[index] * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def _add_sound(container: OutputContainer, seconds: float) -> None:
    stream = container.add_stream("aac", 44100, layout="mono")
    silence = av.AudioFrame.from_ndarray(np.zeros((1, round(44100 * seconds)), np.float32), "fltp", "mono")
    silence.sample_rate, silence.pts = 44100, 0
    container.mux(stream.encode(silence) + stream.encode())


def write_sound(path: Path) -> Path:
    with av.open(path, "w") as container:
        _add_sound(container, 1)
    return path


def _add_cover(container: OutputContainer) -> list[av.Packet]:
    stream = container.add_stream("png")
    stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 256, 256, "rgb24"
    stream.disposition = Disposition.attached_pic
    return stream.encode(av.VideoFrame.from_ndarray(picture(255, (256, 256)))) + stream.encode()


def remux(source: Path, path: Path, *, shift_s: float = 0, skip_packets: int = 0, cover: bool = False) -> Path:
    """Copy a clip's first stream. A negative shift trims an MP4 with an edit list, as `ffmpeg -ss -c copy` does."""
    with av.open(source) as original, av.open(path, "w") as copy:
        cover_packets = _add_cover(copy) if cover else []
        stream = copy.add_stream_from_template(original.streams[0])
        copy.mux(cover_packets)
        for packet in list(original.demux(original.streams[0]))[skip_packets:]:
            _mux_shifted(copy, stream, packet, shift_s)
    return path


def join(sources: Sequence[Path], path: Path) -> Path:
    """Copy clips of `COUNT` frames end to end, each with its own codec settings, as a video editor may."""
    with av.open(sources[0]) as first, av.open(path, "w") as joined:
        stream = joined.add_stream_from_template(first.streams.video[0])
        for number, source in enumerate(sources):
            with av.open(source) as clip:
                settings = clip.streams.video[0].codec_context.extradata or b""
                for index, packet in enumerate(clip.demux()):
                    if number and index == 0:
                        kind = packet_sidedata_type_from_literal("new_extradata")
                        side_data = PacketSideData(kind, len(settings))  # pyright: ignore[reportCallIssue]
                        side_data.update(settings)
                        packet.set_sidedata(side_data)
                    _mux_shifted(joined, stream, packet, number * COUNT / FPS)
    return path


def _mux_shifted(container: OutputContainer, stream: Stream, packet: av.Packet, shift_s: float) -> None:
    if packet.pts is not None and packet.dts is not None:
        shift = round(shift_s / packet.time_base)
        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
        container.mux(packet)


@contextmanager
def _scheduling_kept():
    """Run as root on Linux, the AV1 encoder leaves its caller's thread with real-time priority.

    Later tests' processes would inherit that, and two ranks that wait in a loop would then hold two cores for ever.
    """
    if not hasattr(os, "sched_getscheduler"):
        yield
        return
    policy = os.sched_getscheduler(0)
    priority = os.sched_getparam(0)
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy, priority)
