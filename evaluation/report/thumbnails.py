"""Small pictures of the frames that episodes saw, within a bound on their number and on the time that they take."""

import base64
import io
import itertools
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL import Image

from ...env import Frame, Video, VideoError
from ...storage.records import Record
from ...video.frame import read_frames
from ...video.reader import VideoDecoder

MAX_THUMBNAILS = 2000
_PER_TURN = 12
_BOX = (192, 144)

Thumbnail = tuple[int, str]
"""A frame's index in its turn, and a JPEG in base64."""


def thumbnails(
    records: Sequence[Record], decoder: VideoDecoder, seconds: float, limit: int
) -> list[list[list[Thumbnail]] | None]:
    """For each record, each turn's thumbnails; None for those that came too late in `records`, or lack their video."""
    totals = itertools.accumulate(sum(len(_spread(turn)) for turn in record["turns"]) for record in records)
    wanted = [record for record, _ in zip(records, itertools.takewhile(lambda total: total <= limit, totals))]
    threads = min(os.cpu_count() or 1, 16)
    read = partial(_read, decoder=decoder, deadline=time.monotonic() + seconds, threads=1 if wanted[1:] else threads)
    with ThreadPoolExecutor(threads) as pool:
        return [*pool.map(read, wanted), *[None] * (len(records) - len(wanted))]


def _spread(turn: Record) -> list[int]:
    count = len(turn["frame_times_s"])
    return np.linspace(0, count - 1, min(count, _PER_TURN)).round().astype(int).tolist()


def _read(record: Record, decoder: VideoDecoder, deadline: float, threads: int) -> list[list[Thumbnail]] | None:
    if not record["frames"] or time.monotonic() >= deadline:
        return None
    try:
        video = Video(record["question"]["video_path"], decoder, threads=threads)
        return [_read_turn(video, turn) for turn in record["turns"]]
    except VideoError:
        return None


def _read_turn(video: Video, turn: Record) -> list[Thumbnail]:
    indices, regions = _spread(turn), turn["frame_regions"]
    frames = [Frame(video, turn["frame_times_s"][index], regions and regions[index]) for index in indices]
    return list(zip(indices, map(_jpeg, read_frames(frames)))) if frames else []


def _jpeg(pixels: np.ndarray) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(_BOX)
    image.save(buffer, "JPEG", quality=65, optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()
