"""Frames to embeddings: decoded on worker threads ahead of the model, encoded once, and kept in a bounded cache."""

import os
import sys
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from ...env import Frame, VideoError
from ...process import usable_cores
from ...video.frame import read_frames
from ..device import Stopwatch
from ..packing import Pack
from .tower import VisionTower

_FRAMES_PER_READ = 3
_PACKS_AHEAD = 4
_ENTRY_BYTES = 1024
"""What an entry costs beside its tensor."""


class FrameLoader:
    """Whoever changes the tower's weights must `clear` the cache."""

    def __init__(self, tower: VisionTower, stopwatch: Stopwatch) -> None:
        self.tower, self.stopwatch = tower, stopwatch
        hidden = tower.network.config.get_text_config().hidden_size
        self.max_bytes = hidden * 2**19  # The embeddings of 1,024 frames of 256 tokens in bf16.
        self.failures: dict[Frame, VideoError] = {}
        """Frames that could not be read. Black ones stand in for them: whoever uses a result must look here."""
        self._cache: OrderedDict[Frame, torch.Tensor] = OrderedDict()
        self.bytes = 0
        self._pending: dict[Frame, Future[dict[Frame, torch.Tensor | VideoError]]] = {}
        workers = min(32, max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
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

    def stream(self, packs: Sequence[Pack], encoded: bool = True) -> Iterator[tuple[Pack, list[torch.Tensor]]]:
        """Each pack with its frames' features, or else their pixels, while the workers decode for the next few."""
        for index, pack in enumerate(packs):
            for ahead in packs[index : index + _PACKS_AHEAD]:
                self.prefetch(ahead.frames)
            with self.stopwatch("frames"):
                distinct = list(dict.fromkeys(pack.frames))
                found = self._features(distinct) if encoded else {frame: self._pixels(frame) for frame in distinct}
            yield pack, [found[frame] for frame in pack.frames]

    @torch.no_grad()
    def _features(self, frames: list[Frame]) -> dict[Frame, torch.Tensor]:
        found = {frame: self._cache[frame] for frame in frames if frame in self._cache}
        for frame in found:
            self._cache.move_to_end(frame)
        new = [frame for frame in frames if frame not in found]
        for frame, features in zip(new, self.tower(new, [self._pixels(frame) for frame in new])):
            # A view would keep the whole batch alive.
            found[frame] = features if frame in self.failures else self._keep(frame, features.clone())
        return found

    def _pixels(self, frame: Frame) -> torch.Tensor:
        if frame not in self._pending:
            self._pending[frame] = self.pool.submit(self._read, [frame])
        if isinstance(read := self._pending.pop(frame).result().pop(frame), VideoError):
            self.failures[frame] = read
            return self.tower.blank(frame.size)
        return read.to(self.tower.device, non_blocking=True)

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
        pixels = (self.tower.family.preprocess(image).to(self.tower.dtype) for image in images)
        if self.tower.device.type != "cuda":
            return dict(zip(frames, pixels))
        with torch.cuda.device(self.tower.device):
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
