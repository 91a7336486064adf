"""Frames to embeddings: decoded on worker threads ahead of the model, encoded once, and kept in a bounded cache."""

import os
import sys
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from ..env import Frame, VideoError
from ..env.observation import read_frames
from .device import Stopwatch
from .families import Family
from .packing import Pack

_FRAMES_PER_READ = 3
_PACKS_AHEAD = 4
_ENTRY_BYTES = 1024
"""What an entry costs beside its tensor."""


class FrameEncoder:
    """The cache is valid for as long as the vision tower does not change, which training ensures by freezing it."""

    def __init__(self, network: Any, family: Family, compiled: bool, stopwatch: Stopwatch) -> None:
        self.network, self.family, self.compiled, self.stopwatch = network, family, compiled, stopwatch
        self.embedding = network.get_input_embeddings().weight
        self._on_gpu = self.embedding.is_cuda
        self._hidden = network.config.get_text_config().hidden_size
        self.max_bytes = self._hidden * 2**19  # 1,024 frames of 256 tokens in bf16
        self.failures: dict[Frame, VideoError] = {}
        """Frames that could not be read. Their embeddings are zeros: whoever uses a result must look here."""
        self._cache: OrderedDict[Frame, torch.Tensor] = OrderedDict()
        self.bytes = 0
        self._pending: dict[Frame, Future[dict[Frame, torch.Tensor | VideoError]]] = {}
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(32, max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
        self.pool = ThreadPoolExecutor(workers, "frames", _use_one_thread, (torch.get_num_threads(),))
        # PyAV takes the GIL back at every packet, and would wait 5 ms each time while the main thread runs Python.
        sys.setswitchinterval(min(sys.getswitchinterval(), 2e-4))

    def prefetch(self, frames: Iterable[Frame]) -> None:
        by_video: dict[str, list[Frame]] = defaultdict(list)
        for frame in dict.fromkeys(frames):
            if frame not in self._cache and frame not in self._pending:
                by_video[frame.path].append(frame)
        for wanted in by_video.values():
            wanted.sort(key=lambda frame: frame.time_s)
            for group in _nearby(wanted):
                self._pending |= dict.fromkeys(group, self.pool.submit(self._read, group))

    def stream(self, packs: Sequence[Pack]) -> Iterator[tuple[Pack, list[torch.Tensor]]]:
        """Each pack with its frames' embeddings, while the workers decode for the next few."""
        for index, pack in enumerate(packs):
            for ahead in packs[index : index + _PACKS_AHEAD]:
                self.prefetch(ahead.frames)
            with self.stopwatch("frames"):
                features = self.features(pack.frames)
            yield pack, features

    @torch.no_grad()
    def features(self, frames: Sequence[Frame]) -> list[torch.Tensor]:
        self.prefetch(frames)
        found, pixels = {}, {}
        for frame in dict.fromkeys(frames):
            if frame in self._cache:
                self._cache.move_to_end(frame)
                found[frame] = self._cache[frame]
            elif isinstance(read := self._pending.pop(frame).result().pop(frame), VideoError):
                self.failures[frame] = read
                rows, columns = self.family.grid(frame.size)
                found[frame] = self.embedding.new_zeros(rows * columns, self._hidden)
            else:
                pixels[frame] = read.to(self.embedding.device, non_blocking=True)
        if pixels:
            grids = [self.family.grid(frame.size) for frame in pixels]
            encoded = self.family.encode(self.network, list(pixels.values()), grids, self.compiled)
            for frame, features in zip(pixels, encoded.split([rows * columns for rows, columns in grids])):
                found[frame] = self._keep(frame, features.clone())  # A view would keep the whole batch alive.
        return [found[frame] for frame in frames]

    def clear(self) -> None:
        self._cache.clear()
        self.bytes = 0

    def _keep(self, frame: Frame, features: torch.Tensor) -> torch.Tensor:
        self._cache[frame] = features
        self.bytes += features.nbytes + _ENTRY_BYTES
        while self.bytes > self.max_bytes:
            self.bytes -= self._cache.popitem(last=False)[1].nbytes + _ENTRY_BYTES
        return features

    def _read(self, frames: list[Frame]) -> dict[Frame, torch.Tensor | VideoError]:
        try:
            images = read_frames(frames)
        except VideoError as error:
            if len(frames) == 1:
                return {frames[0]: error}
            return {frame: self._read([frame])[frame] for frame in frames}  # Only the damaged ones fail.
        pixels = (self.family.preprocess(image).to(self.embedding.dtype) for image in images)
        if not self._on_gpu:
            return dict(zip(frames, pixels))
        with torch.cuda.device(self.embedding.device):
            return {frame: tensor.pin_memory() for frame, tensor in zip(frames, pixels)}


def _use_one_thread(default: int) -> None:
    """Keep a worker from starting a thread for every core."""
    torch.get_num_threads()  # A thread takes the default at its first use of torch, which must not come later.
    torch.set_num_threads(1)
    # That also lowered the default. Autograd's thread would take it, and fail the compiled layers' guard on it.
    restore = threading.Thread(target=torch.set_num_threads, args=(default,))
    restore.start()
    restore.join()


def _nearby(frames: list[Frame]) -> Iterator[list[Frame]]:
    """Split one video's frames among workers, keeping together those that one pass of the decoder reaches anyway."""
    group: list[Frame] = []
    for frame in frames:
        if len(group) >= 4 * _FRAMES_PER_READ or (
            len(group) >= _FRAMES_PER_READ and frame.time_s > group[-1].time_s + 2
        ):
            yield group
            group = []
        group.append(frame)
    yield group
