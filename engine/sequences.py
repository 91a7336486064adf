"""Token sequences as the model reads them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..env import Frame


@dataclass(frozen=True, eq=False)
class Tokens:
    """A sequence as the model reads it."""

    ids: np.ndarray  # [tokens]
    positions: np.ndarray  # [position axes, tokens]
    frames: tuple[tuple[int, int, Frame], ...]
    """Each frame, after the start and the end of its placeholders."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def next_position(self) -> int:
        return int(self.positions[0, -1]) + 1  # A sequence ends in text, whose axes agree.

    def extended(self, ids: Sequence[int]) -> "Tokens":
        more = np.broadcast_to(self.next_position + np.arange(len(ids)), (len(self.positions), len(ids)))
        ids_after = np.concatenate([self.ids, np.asarray(ids, np.int64)])
        return Tokens(ids_after, np.concatenate([self.positions, more], 1), self.frames)


@dataclass(frozen=True, eq=False)
class Example:
    """A prompt, and the tokens after it whose log-probabilities are wanted."""

    prompt: Tokens
    reply: Sequence[int]

    @property
    def inputs(self) -> Tokens:
        return self.prompt.extended(self.reply[:-1])
