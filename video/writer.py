"""Write small H.264 files."""

import itertools
import os
from collections.abc import Iterable, Mapping
from fractions import Fraction

import av
import numpy as np


def write_video(
    path: str | os.PathLike[str],
    frames: Iterable[np.ndarray],
    fps: float | Fraction,
    *,
    gop: int = 250,
    crf: float = 18,
    preset: str = "veryfast",
    options: Mapping[str, str] | None = None,
) -> None:
    """Write RGB uint8 frames of one size as H.264, in the container that the file's suffix names.

    Args:
        gop: Most frames between keyframes. Fewer make a larger file that is quicker to seek in.
        crf: 0 is lossless, 51 the worst.
        preset: x264's trade of speed for size.
        options: Any other options of FFmpeg's libx264 encoder.
    """
    images = iter(frames)
    first = next(images, None)
    if first is None:
        raise ValueError(f"no frames to write to {os.fspath(path)}")
    if not fps > 0:
        raise ValueError(f"fps must be positive, got {fps}")
    settings = {"g": str(gop), "crf": str(crf), "preset": preset, "colorspace": "smpte170m", **(options or {})}
    with av.open(f"file:{os.fspath(path)}", "w") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), settings)
        codec = stream.codec_context
        height, width = first.shape[:2]
        codec.height = height
        codec.width = width
        # yuv420p halves the resolution of colour, so it needs even sides.
        has_even_sides = height % 2 == 0 and width % 2 == 0
        codec.pix_fmt = "yuv420p" if has_even_sides else "yuv444p"
        # PyAV's default splits each frame into slices, which makes the file depend on the number of cores.
        codec.thread_count = 1
        for image in itertools.chain([first], images):
            if image.shape != first.shape:
                raise ValueError(f"frames must have one shape, got {first.shape} and then {image.shape}")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
