"""Synthetic videos whose answer is too fine to see without `crop`.

Eight tiles surround a lamp, whose colour names one of them. Each tile has a fine pattern, and the answer is the named
tile's. The patterns repeat every 8 pixels, so at the demo's size of a frame, an eighth, all tiles are the same grey.
"""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...env import Question, write_video
from .flash import CUES

SECONDS = 4
PATTERNS = ("rows", "columns", "checks", "diagonals")
CELLS = ((1, 0), (2, 0), (3, 1), (3, 2), (2, 3), (1, 3), (0, 2), (0, 1))
"""Each tile's column and row in a grid of 4 x 4."""
QUESTION = "Which pattern is on the tile that the lamp names?"
_CELL = 56
_PERIOD = 8


@dataclass(frozen=True)
class TileScene:
    cue: str
    tile: int
    patterns: tuple[str, ...]

    @staticmethod
    def draw(rng: random.Random, *, honest_cue: bool = True) -> "TileScene":
        """Without an honest cue, the lamp's colour says nothing about the tile."""
        cue = rng.randrange(len(CUES))
        other = rng.randrange(len(CELLS))
        return TileScene(list(CUES)[cue], cue if honest_cue else other, tuple(rng.choices(PATTERNS, k=len(CELLS))))

    @property
    def box(self) -> list[float]:
        """The tile's place, as `crop` takes it."""
        column, row = CELLS[self.tile]
        return [column / 4, row / 4, (column + 1) / 4, (row + 1) / 4]

    def picture(self) -> np.ndarray:
        image = np.full((4 * _CELL, 4 * _CELL, 3), 128, np.uint8)
        image[_CELL + 8 : 3 * _CELL - 8, _CELL + 8 : 3 * _CELL - 8] = CUES[self.cue]
        y, x = np.indices((_CELL, _CELL)) * 2
        phases = y // _PERIOD, x // _PERIOD, y // _PERIOD + x // _PERIOD, (y + x) // _PERIOD
        for (column, row), pattern in zip(CELLS, self.patterns):
            tile = 48 + 160 * (phases[PATTERNS.index(pattern)] % 2)
            image[row * _CELL : (row + 1) * _CELL, column * _CELL : (column + 1) * _CELL] = tile[..., None]
        return image

    def write(self, path: Path) -> Question:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, [self.picture()] * SECONDS, fps=1, preset="ultrafast")
        letter = "ABCD"[PATTERNS.index(self.patterns[self.tile])]
        return Question(
            id=path.stem, video_path=str(path.absolute()), question=QUESTION, options=PATTERNS, answer=letter
        )
