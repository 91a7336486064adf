"""Frames to embeddings: decoded on worker threads ahead of the model, encoded once, and kept in a bounded cache."""

import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from ...env import Frame, VideoError
from ...process import usable_cores
from ...video.frame import read_frames
from ..device import Stopwatch
from ..packing import Pack, pack_together
from ..sequences import Tokens, first_error
from .tower import VisionTower

_MAX_WORKERS = 32
_PACKS_AHEAD = 4
_MIN_FRAMES_PER_READ = 3
_MAX_FRAMES_PER_READ = 12
_NEARBY_S = 2
"""Video decoding reaches a frame this soon after another without seeking."""
_ENTRY_BYTES = 1024
"""What an entry of the cache costs beside its tensor."""
_thread_count_lock = threading.Lock()


@dataclass(frozen=True)
class LoadedFrames:
    """The frames of a pack. Each is in one of the two dictionaries."""

    features: dict[Frame, torch.Tensor]
    errors: dict[Frame, VideoError]

    def of(self, pack: Pack) -> list[torch.Tensor]:
        return [self.features[frame] for frame in pack.frames]


@dataclass(frozen=True)
class ReadablePack:
    pack: Pack
    """The sequences whose frames could all be read, under their old indices. It may have no paths."""
    features: list[torch.Tensor]
    """The embeddings, or else the pixels, of `pack.frames`."""
    errors: dict[Frame, VideoError]


class FrameLoader:
    """Whoever changes the tower's weights must `clear` the cache."""

    def __init__(self, tower: VisionTower, stopwatch: Stopwatch) -> None:
        self.tower = tower
        self.stopwatch = stopwatch
        hidden = tower.network.config.get_text_config().hidden_size
        self.max_bytes = hidden * 2**19  # That holds the embeddings of 1,024 frames of 256 tokens in bf16.
        self.bytes = 0
        self._cache: OrderedDict[Frame, torch.Tensor] = OrderedDict()
        self._pending: dict[Frame, Future[dict[Frame, torch.Tensor | VideoError]]] = {}
        self.pool = _worker_pool()

    def prefetch(self, frames: Iterable[Frame], encoded: bool = True) -> None:
        """Start to read these frames on the workers."""
        wanted = [frame for frame in dict.fromkeys(frames) if frame not in self._pending]
        if encoded:
            wanted = [frame for frame in wanted if frame not in self._cache]
        for group in _read_groups(wanted):
            self._pending |= dict.fromkeys(group, self.pool.submit(self._read, group))

    def load(self, packs: Sequence[Pack], encoded: bool = True) -> Iterator[tuple[Pack, LoadedFrames]]:
        """Each pack with its frames' embeddings, or else their pixels, while the workers read for the next few."""
        for index, pack in enumerate(packs):
            for ahead in packs[index : index + _PACKS_AHEAD]:
                self.prefetch(ahead.frames, encoded)
            with self.stopwatch("frames"):
                frames = list(dict.fromkeys(pack.frames))
                loaded = self._embeddings(frames) if encoded else self._pixels(frames)
            yield pack, loaded

    def readable(
        self, packs: Sequence[Pack], sequences: Sequence[Tokens], encoded: bool = True
    ) -> Iterator[ReadablePack]:
        """Each pack of `sequences`, less those that show a frame which cannot be read. `packs` is left as it is."""
        for pack, loaded in self.load(packs, encoded):
            if loaded.errors:
                kept = [index for index in pack.paths if first_error([sequences[index]], loaded.errors) is None]
                pack = pack_together(sequences, kept)
            yield ReadablePack(pack, loaded.of(pack), loaded.errors)

    def stream(self, packs: Sequence[Pack], encoded: bool = True) -> Iterator[tuple[Pack, list[torch.Tensor]]]:
        """Each pack with all its frames. A frame that cannot be read raises its `VideoError`."""
        for pack, loaded in self.load(packs, encoded):
            if loaded.errors:
                raise next(iter(loaded.errors.values()))
            yield pack, loaded.of(pack)

    def clear(self) -> None:
        self._cache.clear()
        self.bytes = 0

    @torch.no_grad()
    def _embeddings(self, frames: list[Frame]) -> LoadedFrames:
        found = {frame: self._cache[frame] for frame in frames if frame in self._cache}
        for frame in found:
            self._cache.move_to_end(frame)
        pixels = self._pixels([frame for frame in frames if frame not in found])
        new = list(pixels.features)
        for frame, features in zip(new, self.tower(new, list(pixels.features.values()))):
            found[frame] = features.clone()  # A view would keep the whole batch alive.
            self._keep(frame, found[frame])
        return LoadedFrames(found, pixels.errors)

    def _pixels(self, frames: list[Frame]) -> LoadedFrames:
        loaded = LoadedFrames({}, {})
        for frame in frames:
            read = self._pending.pop(frame).result().pop(frame)
            if isinstance(read, VideoError):
                loaded.errors[frame] = read
            else:
                loaded.features[frame] = read.to(self.tower.device, non_blocking=True)
        return loaded

    def _keep(self, frame: Frame, features: torch.Tensor) -> None:
        self._cache[frame] = features
        self.bytes += features.nbytes + _ENTRY_BYTES
        while self.bytes > self.max_bytes:
            _, oldest = self._cache.popitem(last=False)
            self.bytes -= oldest.nbytes + _ENTRY_BYTES

    def _read(self, frames: list[Frame]) -> dict[Frame, torch.Tensor | VideoError]:
        try:
            images = read_frames(frames)
        except VideoError as error:
            if len(frames) == 1:
                return {frames[0]: error}
            return {frame: self._read([frame])[frame] for frame in frames}  # Only the damaged frames fail.
        pixels = (self.tower.family.preprocess(image).to(self.tower.dtype) for image in images)
        if self.tower.device.type != "cuda":
            return dict(zip(frames, pixels))
        with torch.cuda.device(self.tower.device):
            return {frame: tensor.pin_memory() for frame, tensor in zip(frames, pixels)}


def _worker_pool() -> ThreadPoolExecutor:
    cores_per_rank = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    workers = min(_MAX_WORKERS, max(1, cores_per_rank))
    torch.get_num_threads()  # The caller's thread takes its count now, before a worker lowers the default for a moment.
    return ThreadPoolExecutor(workers, "frames", _use_one_thread)


def _use_one_thread() -> None:
    """Keep a worker from starting a thread for every core, and leave every other thread's count as it was."""
    with _thread_count_lock:
        default = torch.get_num_threads()  # A thread takes the process's default at its first use of torch.
        torch.set_num_threads(1)
        # That call also lowered the default. Autograd's thread would take it, and fail the compiled layers' guards.
        restore = threading.Thread(target=torch.set_num_threads, args=(default,))
        restore.start()
        restore.join()


def _read_groups(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Split frames among workers, keeping together those that one pass over their video reaches anyway."""
    by_video: dict[str, list[Frame]] = defaultdict(list)
    for frame in frames:
        by_video[frame.path].append(frame)
    for of_one_video in by_video.values():
        group: list[Frame] = []
        for frame in sorted(of_one_video, key=lambda frame: frame.time_s):
            is_far = len(group) >= _MIN_FRAMES_PER_READ and frame.time_s > group[-1].time_s + _NEARBY_S
            if is_far or len(group) == _MAX_FRAMES_PER_READ:
                yield group
                group = []
            group.append(frame)
        yield group
