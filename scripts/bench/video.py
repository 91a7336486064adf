"""Time opening a video and reading evenly spaced frames, against decord on as many threads."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from ...video.reader import Video
from ...video.writer import write_video

SIZES = ((640, 360), (1920, 1080))
LENGTHS_S = (40, 3600)
FRAME_COUNTS = (3, 32, 180)
# At this rate, evenly spaced times do not keep landing on keyframes.
FPS = Fraction(30000, 1001)
GOP = 250
"""x264's default, as are the preset and quality that the clips are written with."""


def run(work_dir: Path, repeats: int) -> Iterator[dict]:
    """One record for each size, length and number of frames."""
    for size, length, count in itertools.product(SIZES, LENGTHS_S, FRAME_COUNTS):
        yield time_case(make_clip(work_dir, size, length), count, repeats)


def time_case(path: Path, count: int, repeats: int) -> dict:
    """Return the median times of both readers, which take turns so that other load falls on both."""
    import decord  # pyright: ignore[reportMissingImports]

    threads = Video(path).threads

    def ours(count: int) -> object:
        video = Video(path, threads=threads)
        return video.frames_at([(i + 0.5) / count * video.duration_s for i in range(count)])

    def peer(count: int) -> object:
        reader = decord.VideoReader(str(path), num_threads=threads)
        return reader.get_batch([int((i + 0.5) / count * len(reader)) for i in range(count)]).asnumpy()

    # A few frames are warm-up enough: decord reads the whole file to open it, which fills the page cache.
    for read in (ours, peer):
        read(min(FRAME_COUNTS))
    rounds = [(_seconds(ours, count), _seconds(peer, count)) for _ in range(repeats)]
    seconds, peer_seconds = (statistics.median(times) for times in zip(*rounds, strict=True))
    return {"case": f"{path.stem}, {count} frames", "seconds": seconds, "peer": "decord", "peer_seconds": peer_seconds}


def _seconds(read: Callable[[int], object], count: int) -> float:
    start = time.perf_counter()
    read(count)
    return time.perf_counter() - start


def make_clip(work_dir: Path, size: tuple[int, int], length_s: int) -> Path:
    """Encode one group of pictures, and repeat it to the full length without encoding again."""
    work_dir.mkdir(parents=True, exist_ok=True)
    width, height = size
    shot = work_dir / f"{width}x{height}, shot.mp4"
    clip = work_dir / f"{width}x{height}, {length_s} s.mp4"
    # Each file is written under another name first, so that an interrupted run leaves nothing to be reused.
    partial = work_dir / "partial.mp4"
    if not shot.exists():
        write_video(partial, _scene(width, height), FPS, gop=GOP, crf=23, preset="medium")
        partial.replace(shot)
    if not clip.exists():
        _repeat(shot, partial, length_s)
        partial.replace(clip)
    return clip


def _scene(width: int, height: int) -> Iterator[np.ndarray]:
    """Yield a pan over a textured background, with textured objects that cross it."""
    rng = np.random.default_rng(0)
    background = _texture(rng, 2 * width, 2 * height)
    side = height // 4
    objects = [(_texture(rng, side, side), rng.uniform(0, 2 * np.pi, 2), rng.uniform(1, 5, 2)) for _ in range(6)]
    for progress in np.arange(GOP) / GOP:
        x = int(progress * width * 0.6)
        y = int((1 + np.sin(4 * progress)) * height * 0.1)
        image = background[y : y + height, x : x + width].copy()
        for texture, phase, speed in objects:
            x, y = ((1 + np.sin(phase + speed * progress)) / 2 * (width - side, height - side)).astype(int)
            image[y : y + side, x : x + side] = texture
        yield image


def _texture(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Return noise that, like a photograph, is stronger at coarse scales than at fine ones."""
    image = np.zeros((height, width, 3), np.float32)
    for cell, weight in ((96, 0.5), (24, 0.25), (8, 0.15), (3, 0.1)):
        noise = rng.integers(0, 256, (height // cell + 2, width // cell + 2, 3), np.uint8)
        image += weight * av.VideoFrame.from_ndarray(noise).to_ndarray(width=width, height=height)
    return image.astype(np.uint8)


def _repeat(source: Path, path: Path, length_s: float) -> None:
    with av.open(source) as shot, av.open(path, "w") as clip:
        stream = clip.add_stream_from_template(shot.streams.video[0])
        packets = [(p, p.pts, p.dts) for p in shot.demux(video=0) if p.pts is not None and p.dts is not None]
        time_base = packets[0][0].time_base
        for offset in itertools.count(0, round(len(packets) / FPS / time_base)):
            for original, pts, dts in packets:
                if (offset + pts) * time_base >= length_s:
                    return
                packet = av.Packet(bytes(original))
                packet.stream = stream
                packet.time_base = time_base
                packet.is_keyframe = original.is_keyframe
                packet.pts = offset + pts
                packet.dts = offset + dts
                packet.duration = original.duration
                clip.mux(packet)
