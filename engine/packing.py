"""Lay sequences out as a prefix tree, so that what they share is computed once.

Sorting puts sequences in the tree's depth-first order. Each then adds only the tokens that it does not share with the
one before, and inherits that one's slots for the rest. Every token keeps the position that it has in its own sequence.
A slot is a token's place in the forward pass, or in the sampler's cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..env import Frame
from .attention import Segment
from .sequences import Tokens

_SHORT_BRANCH = 16
"""A branch shorter than this, such as a probe, may overfill a pack, as a new one would repeat its whole prefix."""
_FIRST_FRAME_KEY = 2**30
"""In a sort key, frames are numbered from here, above every token id."""


@dataclass(eq=False)
class Pack:
    """The tokens of one forward pass. They take the slots from `start` to `stop`."""

    start: int
    stop: int
    ids: list[np.ndarray] = field(default_factory=list)
    positions: list[np.ndarray] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    frame_rows: list[np.ndarray] = field(default_factory=list)
    """Where each frame's placeholders are, counted from the pack's first token."""
    paths: dict[int, np.ndarray] = field(default_factory=dict)
    """The path of each sequence that ends here, by the sequence's index. A path is the slots of all its tokens."""

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def indices(self) -> list[int]:
        """Which of the packed sequences end here, in the order in which the pack holds them."""
        return list(self.paths)

    def add(self, sequence: Tokens, inherited: np.ndarray, length: int) -> np.ndarray:
        """Add the tokens between the inherited ones and `length`, and return the slots of them all."""
        shared = len(inherited)
        count = length - shared
        path = np.concatenate([inherited, np.arange(self.stop, self.stop + count)])
        if count == 0:
            return path
        self.ids.append(sequence.ids[shared:length])
        self.positions.append(sequence.positions[:, shared:length])
        self.segments.append((count, path))
        for start, end, frame in sequence.frames:
            if shared <= start < length:
                self.frames.append(frame)
                self.frame_rows.append(path[start:end] - self.start)
        self.stop += count
        return path

    def moved_to(self, slots: np.ndarray) -> "Pack":
        """This pack with slot i replaced by `slots[i]` in every path. `start` and `stop` then index `slots`."""
        segments = [(count, slots[path]) for count, path in self.segments]
        return replace(self, segments=segments, paths={index: slots[path] for index, path in self.paths.items()})

    def segments_of(self, rows: np.ndarray) -> list[Segment]:
        """The segments in which only these tokens are queries. `rows` ascend, and count from the pack's first token."""
        ends = np.cumsum([count for count, _ in self.segments])
        owners = ends.searchsorted(rows, side="right")
        ends_run = np.append((np.diff(rows) > 1) | (np.diff(owners) > 0), True)
        lasts = np.flatnonzero(ends_run)
        segments = []
        for last, count in zip(lasts, np.diff(lasts, prepend=-1)):
            _, path = self.segments[owners[last]]
            later_tokens = ends[owners[last]] - 1 - rows[last]
            segments.append((int(count), path[: len(path) - later_tokens]))
        return segments


def pack(sequences: Sequence[Tokens], budget: int, *, cached: bool = False) -> list[Pack]:
    """Split the tree into packs of about `budget` tokens.

    Each pack stands alone, and so holds whole sequences, even one that is longer. But if the packs are `cached`, slots
    count on across them, paths may lead back into earlier ones, and a long sequence is spread over several.
    """
    if not sequences:
        return []
    keys = _sort_keys(sequences)
    packs = [Pack(0, 0)]
    previous_key = np.empty(0, np.int64)
    path = np.empty(0, np.int64)
    for index in sorted(range(len(keys)), key=lambda i: keys[i].tobytes()):
        sequence = sequences[index]
        path = path[: _common_length(previous_key, keys[index])]
        if not _has_room(packs[-1], len(sequence) - len(path), budget):
            if cached:
                packs.append(_pack_after(packs[-1]))
            else:
                packs.append(Pack(0, 0))
                path = path[:0]
        if cached:
            for cut in _cuts(sequence, len(path), budget):
                path = packs[-1].add(sequence, path, cut)
                packs.append(_pack_after(packs[-1]))
        path = packs[-1].add(sequence, path, len(sequence))
        packs[-1].paths[index] = path
        previous_key = keys[index]
    return packs


def pack_together(sequences: Sequence[Tokens], indices: Sequence[int]) -> Pack:
    """One pack of the sequences at these indices, which its `paths` keep."""
    if not indices:
        return Pack(0, 0)
    chosen = [sequences[index] for index in indices]
    [whole] = pack(chosen, budget=sum(map(len, chosen)))
    return replace(whole, paths={indices[number]: path for number, path in whole.paths.items()})


def tree_size(sequences: Sequence[Tokens]) -> int:
    """How many slots these sequences take when all that they share is held once."""
    size = 0
    previous_key = np.empty(0, np.int64)
    for key in sorted(_sort_keys(sequences), key=np.ndarray.tobytes):
        size += len(key) - _common_length(previous_key, key)
        previous_key = key
    return size


def _has_room(current: Pack, new_tokens: int, budget: int) -> bool:
    if len(current) == 0 or new_tokens == 0:
        return True
    if new_tokens < _SHORT_BRANCH:
        budget += budget // 8
    return len(current) + new_tokens <= budget


def _pack_after(previous: Pack) -> Pack:
    return Pack(previous.stop, previous.stop)


def _cuts(sequence: Tokens, start: int, budget: int) -> list[int]:
    """Where to cut the tokens after `start` into pieces of about `budget`. No cut falls inside a frame."""
    cuts = []
    cut = _outside_frames(sequence, start + budget)
    while cut + _SHORT_BRANCH < len(sequence):
        cuts.append(cut)
        cut = _outside_frames(sequence, cut + budget)
    return cuts


def _outside_frames(sequence: Tokens, at: int) -> int:
    for start, end, _ in sequence.frames:
        if start < at < end:
            return end
    return at


def _sort_keys(sequences: Sequence[Tokens]) -> list[np.ndarray]:
    """Each sequence's ids, with a frame's placeholders told apart from those of other frames."""
    frame_numbers: dict[Frame, int] = {}
    keys = []
    for sequence in sequences:
        key = sequence.ids.astype(">i4")  # Big-endian numbers sort as their bytes do.
        for start, end, frame in sequence.frames:
            key[start:end] = _FIRST_FRAME_KEY + frame_numbers.setdefault(frame, len(frame_numbers))
        keys.append(key)
    return keys


def _common_length(a: np.ndarray, b: np.ndarray) -> int:
    length = min(len(a), len(b))
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if len(differences) else length
