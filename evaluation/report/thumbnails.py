"""Small pictures of the frames that episodes saw, within a bound on their number and on the time that they take."""

import base64
import io
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ...env import Frame, InputError, Video, VideoError, video_of
from ...progress import progress
from ...storage.records import Record
from ...tasks.records import question_from_record
from ...video.frame import read_frames
from ...video.reader import VideoDecoder

MAX_THUMBNAILS = 2000
_MAX_PER_TURN = 12
_MAX_SIZE = (192, 144)
_MAX_THREADS = 16

Thumbnail = tuple[int, str]
"""A frame's index in its turn, and a JPEG in base64."""


def thumbnails(
    records: Sequence[Record], decoder: VideoDecoder, seconds: float, limit: int
) -> list[list[list[Thumbnail]] | None]:
    """For each record, return the thumbnails of each of its turns.

    A record gets None if its video cannot be read, or if those before it used up the `limit` or the `seconds`.
    """
    wanted = _within_limit(records, limit)
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    read = partial(_read_episode, decoder=decoder, deadline=time.monotonic() + seconds)
    pool = ThreadPoolExecutor(threads)
    try:
        found = list(progress(pool.map(read, wanted), "Reading thumbnails", "episode", total=len(wanted)))
    finally:
        pool.shutdown(cancel_futures=True)  # After Ctrl-C, only the reads under way are waited for.
    left_out = [None] * (len(records) - len(wanted))
    return [*found, *left_out]


def _within_limit(records: Sequence[Record], limit: int) -> list[Record]:
    """Return the first records, as many as have at most `limit` thumbnails together."""
    kept = []
    total = 0
    for record in records:
        total += sum(len(_chosen_indices(turn)) for turn in record["turns"])
        if total > limit:
            break
        kept.append(record)
    return kept


def _chosen_indices(turn: Record) -> list[int]:
    """Choose which of a turn's frames get a thumbnail, spread evenly from the first to the last."""
    frames = len(turn["frame_times_s"])
    positions = np.linspace(0, frames - 1, min(frames, _MAX_PER_TURN))
    return positions.round().astype(int).tolist()


def _read_episode(record: Record, decoder: VideoDecoder, deadline: float) -> list[list[Thumbnail]] | None:
    if not record["frames"] or time.monotonic() >= deadline:
        return None
    try:
        video = video_of(question_from_record(record["question"], Path()), decoder)
        return [_read_turn(video, turn) for turn in record["turns"]]
    except (VideoError, InputError):
        return None


def _read_turn(video: Video, turn: Record) -> list[Thumbnail]:
    indices = _chosen_indices(turn)
    regions = turn["frame_regions"]
    frames = []
    for index in indices:
        region = regions[index] if regions else None
        frames.append(Frame(video, turn["frame_times_s"][index], region))
    if not frames:
        return []
    return [(index, _jpeg(pixels)) for index, pixels in zip(indices, read_frames(frames))]


def _jpeg(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail(_MAX_SIZE)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=65, optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()
