"""Inspect a video file: check that it is whole, choose its stream, and find when it starts and ends."""

import os
import struct
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from .demuxing import UNORDERED_FORMATS, Demuxer, Track, as_pixel_aspect, open_file
from .errors import DamagedStream, unreadable
from .rendering import square_size

_AUDIO_PRIMING_S = 0.1
"""Sound that starts less than this before the picture is its encoder's padding, not a lead-in."""
_CLOCK_SAMPLES = 64
"""The number of places in an MPEG-TS file at which its clock is read."""
_DOLBY_COMPATIBILITY = 7
"""The offset of `dv_bl_signal_compatibility_id` in FFmpeg's `AVDOVIDecoderConfigurationRecord`."""
_HEADER_BYTES = 1024
_AVI_UNKNOWN_LENGTH = 0xFFFFFFFF
_FLV_FILE_SIZE_KEY = b"\x08filesize\x00"
_ASF_FILE_PROPERTIES_ID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"


class Probe(NamedTuple):
    """What probing learns of a file. Times are ticks of the track's time base."""

    track: Track
    origin: int
    """When a player's clock starts."""
    end: int
    """When the last frame ends."""
    last_keyframe: int
    """The latest time at which a frame can be decoded without decoding others."""


def probe(path: Path) -> Probe:
    with open_file(str(path.absolute())) as container:
        stream = _main_stream(path, container)
        # FFmpeg reads a truncated file without complaint.
        if _declared_bytes(path, container) > os.path.getsize(path):
            raise DamagedStream("the file is truncated")
        if _needs_dolby_vision(stream):
            remedy = "Use a copy in HDR10 or SDR, or convert it with FFmpeg's libplacebo filter"
            raise unreadable(path, "only a Dolby Vision decoder can show its colours", remedy)
        track = _describe_track(path, container, stream)
        if track.format == "mpegts" and _clock_restarts(path, container, stream):
            remedy = "Repair it with `ffmpeg -i FILE -c copy out.mp4`"
            raise unreadable(path, "its clock starts again midway, as when recordings are joined", remedy)
        origin = _clock_origin(container, track)
        declared_s = _declared_seconds(container, stream)
    declared_end = origin + int(declared_s / track.time_base)
    end, last_keyframe = _find_end(track, declared_end)
    return Probe(track, origin, end, last_keyframe)


def _main_stream(path: Path, container: InputContainer) -> av.VideoStream:
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & stills]
    if not streams:
        raise unreadable(path, "it has no video stream", "Give a file with a moving picture, not only sound")
    stream = max(streams, key=_stream_preference)
    if stream.codec_context is None:
        raise unreadable(path, "FFmpeg has no decoder for its codec", "Convert it to H.264")
    if not (stream.codec_context.width and stream.codec_context.height):
        raise DamagedStream("no frame can be decoded")
    return stream


def _stream_preference(stream: av.VideoStream) -> tuple[bool, bool]:
    """Rank moving pictures above single ones, and then the default stream above the others."""
    is_moving = stream.frames != 1
    is_default = bool(stream.disposition & Disposition.default)
    return is_moving, is_default


def _needs_dolby_vision(stream: av.VideoStream) -> bool:
    """Whether its pictures are compatible with no other format, as in profile 5. They would look green and purple."""
    record = stream.codec_context.coded_side_data.get("dovi_conf")
    return record is not None and record[_DOLBY_COMPATIBILITY] == 0


def _declared_bytes(path: Path, container: InputContainer) -> float:
    """Return how long the container says that the file is, or 0 if it does not say."""
    format_name = container.format.name
    if format_name.startswith("mov"):
        return _mp4_bytes(container)
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if format_name == "avi":
        return _avi_bytes(header)
    if format_name == "flv":
        return _flv_bytes(header)
    if format_name == "asf":
        return _asf_bytes(header)
    if format_name.startswith("matroska"):
        return _matroska_bytes(header)
    return 0


def _mp4_bytes(container: InputContainer) -> int:
    """An MP4 file must reach to the end of the last frame in its index."""
    indexes = [stream.index_entries for stream in container.streams.video]
    last_entries = [index[-1] for index in indexes if len(index) > 0]
    return max((entry.pos + entry.size for entry in last_entries), default=0)


def _avi_bytes(header: bytes) -> int:
    length = int.from_bytes(header[4:8], "little")
    return 0 if length == _AVI_UNKNOWN_LENGTH else length


def _flv_bytes(header: bytes) -> float:
    _, _, value = header.partition(_FLV_FILE_SIZE_KEY)
    if len(value) < 8:
        return 0
    return struct.unpack_from(">d", value)[0]


def _asf_bytes(header: bytes) -> int:
    _, _, properties = header.partition(_ASF_FILE_PROPERTIES_ID)
    if not properties:
        return 0
    return int.from_bytes(properties[24:32], "little")


def _matroska_bytes(header: bytes) -> int:
    """A Matroska file must reach to the end of its Segment, whose length follows its id."""
    _, _, after_id = header.partition(_MATROSKA_SEGMENT_ID)
    if not after_id:
        return 0
    # The length field is one byte wide, plus one for each leading zero bit. Seven bits a byte hold the value.
    leading_zeros = 8 - after_id[0].bit_length()
    field_bytes = 1 + leading_zeros
    all_ones = (1 << (7 * field_bytes)) - 1
    length = int.from_bytes(after_id[:field_bytes], "big") & all_ones
    if length == all_ones:  # This value stands for an unknown length.
        return 0
    field_start = len(header) - len(after_id)
    return field_start + field_bytes + length


def _clock_restarts(path: Path, container: InputContainer, stream: av.VideoStream) -> bool:
    """Whether time runs backwards between points spread over the file. If it does, a seek may land in either part."""
    size = os.path.getsize(path)
    times = []
    for sample in range(_CLOCK_SAMPLES):
        container.seek(size * sample // _CLOCK_SAMPLES, unsupported_byte_offset=True)
        packet = next(container.demux(stream), None)
        if packet is not None and packet.dts is not None:
            times.append(packet.dts)
    return times != sorted(times)


def _clock_origin(container: InputContainer, track: Track) -> int:
    """Return when a player's clock starts: with the picture, unless the sound starts clearly before it."""
    if not track.timed or container.start_time is None:
        return track.start
    lead_in_s = track.start * track.time_base - Fraction(container.start_time, av.time_base)
    if lead_in_s <= _AUDIO_PRIMING_S:
        return track.start
    return track.start - round(lead_in_s / track.time_base)


def _declared_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base


def _describe_track(path: Path, container: InputContainer, stream: av.VideoStream) -> Track:
    if not stream.time_base:
        raise DamagedStream("its frames have no timestamps")
    time_base = Fraction(stream.time_base.numerator, stream.time_base.denominator)
    frame_rate = stream.guessed_rate or stream.average_rate
    interval = round(1 / (frame_rate * time_base)) if frame_rate else 1
    pixel_aspect = as_pixel_aspect(stream.sample_aspect_ratio)
    return Track(
        path=str(path.absolute()),
        format=container.format.name,
        index=stream.index,
        time_base=time_base,
        start=stream.start_time or 0,
        interval=max(interval, 1),
        size=square_size(stream.codec_context.width, stream.codec_context.height, pixel_aspect),
        pixel_aspect=pixel_aspect,
        timed=_is_timed(container, stream),
        interlaced=stream.codec_context.field_order > 1,  # FFmpeg's 0 is unknown, and 1 is progressive.
        open_options=_quick_open_options(container, stream),
    )


def _is_timed(container: InputContainer, stream: av.VideoStream) -> bool:
    """Whether the packets tell when their frames are shown."""
    if container.format.flags & Flags.no_timestamps.value:
        return False
    if container.format.name in UNORDERED_FORMATS:
        # Without B-frames, frames are shown in the order in which they are decoded.
        return not stream.codec_context.has_b_frames
    return True


def _quick_open_options(container: InputContainer, stream: av.VideoStream) -> dict[str, str]:
    """Where the header tells a decoder all that it needs, stop later opens from decoding frames to find it out."""
    codec = stream.codec_context
    if container.format.name.startswith(("mov", "matroska")) and codec.name in ("h264", "hevc") and codec.extradata:
        return {"codec_whitelist": "none", "probesize": "32"}
    return {}


def _find_end(track: Track, declared_end: int) -> tuple[int, int]:
    """Return `Probe.end` and `Probe.last_keyframe`, from the last packets.

    A declared duration may be missing, or count the sound.
    """
    with closing(Demuxer(track)) as demuxer:
        for packets in demuxer.seek_attempts(declared_end):
            count = 0
            last_keyframe = track.start
            stamped = []  # The time and duration of each packet that has a time.
            for packet in packets:
                if packet.is_discard:
                    continue
                count += 1
                time = packet.pts if track.timed else packet.dts
                if time is not None:
                    stamped.append((time, packet.duration or track.interval))
                    if track.timed and packet.is_keyframe:
                        last_keyframe = max(last_keyframe, time)

            if count == 0:
                continue
            if track.timed and stamped:
                last_time, last_duration = max(stamped)
                return last_time + last_duration, last_keyframe
            if len(stamped) == count:
                first_time, _ = stamped[0]
                last_time, last_duration = stamped[-1]
                return track.start + (last_time - first_time) + last_duration, last_keyframe
            return track.start + count * track.interval, last_keyframe
    raise DamagedStream("it has no frames")
