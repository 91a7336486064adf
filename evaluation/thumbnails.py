"""Small pictures of the frames that episodes saw, within a bound on their number and on the time that they take."""

import base64
import io
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL import Image

from ..env import Video, VideoError
from ..env.video import Decoder
from .journal import Record

MAX_THUMBNAILS = 2000
_PER_TURN = 12
_BOX = (192, 144)

Thumbnail = tuple[float, str]
"""A time in seconds, and a JPEG in base64."""


def thumbnails(
    records: Sequence[Record], decoder: Decoder, seconds: float, limit: int
) -> list[list[list[Thumbnail]] | None]:
    """For each record, each turn's thumbnails; None for those that came too late in `records`, or lack their video."""
    wanted, total = [], 0
    for record in records:
        times = [_spread(turn["frame_times_s"]) for turn in record["turns"]]
        if (total := total + sum(map(len, times))) > limit:
            break
        wanted.append((record["question"]["video_path"], times))
    threads = min(os.cpu_count() or 1, 16)
    read = partial(_read, decoder=decoder, deadline=time.monotonic() + seconds, threads=1 if wanted[1:] else threads)
    with ThreadPoolExecutor(threads) as pool:
        found = list(pool.map(lambda episode: read(*episode), wanted))
    return found + [None] * (len(records) - len(found))


def _spread(times: list[float]) -> list[float]:
    return [times[index] for index in np.linspace(0, len(times) - 1, min(len(times), _PER_TURN)).round().astype(int)]


def _read(
    path: str, times: list[list[float]], decoder: Decoder, deadline: float, threads: int
) -> list[list[Thumbnail]] | None:
    distinct = sorted({time_s for turn in times for time_s in turn})
    if not distinct or time.monotonic() >= deadline:
        return None
    try:
        images = Video(path, decoder, threads=threads).frames_at(distinct)
    except VideoError:
        return None
    encoded = dict(zip(distinct, map(_jpeg, images)))
    return [[(time_s, encoded[time_s]) for time_s in turn] for turn in times]


def _jpeg(pixels: np.ndarray) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(_BOX)
    image.save(buffer, "JPEG", quality=65, optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()
