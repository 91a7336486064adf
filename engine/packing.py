"""Lay sequences out as a prefix tree, so that what they share is computed once.

Sorting puts sequences in the tree's depth-first order. Each then adds only the tokens that it does not share with the
one before, and inherits that one's slots for the rest. Every token keeps the position that it has in its own sequence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..env import Frame
from .attention import Segment
from .sequences import Tokens

_MIN_TOKENS = 16
"""A branch this short, such as a probe, never starts a pack: it would repeat its whole prefix for a few tokens."""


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
    """For the index of each sequence that ends here, the slots of all its tokens."""

    def __len__(self) -> int:
        return self.stop - self.start

    def add(self, sequence: Tokens, inherited: np.ndarray, length: int) -> np.ndarray:
        """Add the tokens between the inherited ones and `length`, and return the slots of them all."""
        shared, count = len(inherited), length - len(inherited)
        path = np.concatenate([inherited, np.arange(self.stop, self.stop + count)])
        if count:
            self.ids.append(sequence.ids[shared:length])
            self.positions.append(sequence.positions[:, shared:length])
            self.segments.append((count, path))
            for start, end, frame in sequence.frames:
                if shared <= start < length:
                    self.frames.append(frame)
                    self.frame_rows.append(path[start:end] - self.start)
            self.stop += count
        return path


def pack(sequences: Sequence[Tokens], budget: int, *, cached: bool = False) -> list[Pack]:
    """Split the tree into packs of about `budget` tokens.

    Each pack stands alone, and so holds whole sequences, even one that is longer. But if the packs are `cached`, slots
    count on across them, paths may lead back into earlier ones, and a long sequence is spread over several.
    """
    numbers: dict[Frame, int] = {}
    keys = [_key(sequence, numbers) for sequence in sequences]
    packs = [Pack(0, 0)]
    previous = path = np.empty(0, np.int64)
    for index in sorted(range(len(keys)), key=lambda i: keys[i].tobytes()):
        key, last = keys[index], packs[-1]
        shared = _common_length(previous, key)
        new = len(key) - shared
        if len(last) and new and len(last) + new > budget + (budget // 8 if new < _MIN_TOKENS else 0):
            packs.append(Pack(last.stop, last.stop) if cached else Pack(0, 0))
            shared *= cached
        previous, path, sequence = key, path[:shared], sequences[index]
        while cached and (cut := _outside_frames(sequence, len(path) + budget)) + _MIN_TOKENS < len(key):
            path = packs[-1].add(sequence, path, cut)
            packs.append(Pack(packs[-1].stop, packs[-1].stop))
        path = packs[-1].paths[index] = packs[-1].add(sequence, path, len(key))
    return packs if sequences else []


def _outside_frames(sequence: Tokens, at: int) -> int:
    return next((end for start, end, _ in sequence.frames if start < at < end), at)


def _key(sequence: Tokens, numbers: dict[Frame, int]) -> np.ndarray:
    """The ids, with each frame's placeholders told apart from those of other frames. Big-endian, so bytes sort."""
    key = sequence.ids.astype(">i4")
    for start, end, frame in sequence.frames:
        key[start:end] = 2**30 + numbers.setdefault(frame, len(numbers))
    return key


def _common_length(a: np.ndarray, b: np.ndarray) -> int:
    length = min(len(a), len(b))
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if len(differences) else length
