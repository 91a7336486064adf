"""Synthetic videos whose answer only a policy that chooses its frames can find.

A banner shows a colour and a side for the whole video. The colour names one of eight short windows. For one second in
that window, two panels light up, and the answer is the colour of the panel on the banner's side. The banner is dark
during the windows, so the side has to be remembered. Uniform sampling at 3 or 8 frames misses every window.
"""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..env import Question, write_video

SECONDS = 96
WINDOWS = (9, 21, 33, 44, 57, 69, 73, 85)
"""The first of each window's three seconds."""
CUES = {
    "orange": (255, 140, 0),
    "cyan": (0, 230, 230),
    "magenta": (240, 0, 240),
    "white": (255, 255, 255),
    "purple": (110, 30, 200),
    "lime": (150, 255, 40),
    "pink": (255, 140, 170),
    "teal": (0, 130, 110),
}
COLOURS = {"red": (235, 40, 40), "green": (40, 200, 70), "blue": (50, 90, 245), "yellow": (245, 220, 40)}
SIDES = ("left", "right")
QUESTION = "Which colour flashes on the side of the banner?"
_SIZE = 112


@dataclass(frozen=True)
class Scene:
    cue: str
    side: str
    window: int
    flash_s: int
    panels: tuple[str, str]

    @staticmethod
    def draw(rng: random.Random, *, honest_cue: bool = True) -> "Scene":
        """Without an honest cue, the banner's colour says nothing about the window."""
        cue, other = rng.randrange(len(CUES)), rng.choice(WINDOWS)
        window = WINDOWS[cue] if honest_cue else other
        left, right = rng.choices(list(COLOURS), k=2)
        return Scene(list(CUES)[cue], rng.choice(SIDES), window, window + rng.randrange(3), (left, right))

    @property
    def colour(self) -> str:
        return self.panels[SIDES.index(self.side)]

    def picture(self, second: int) -> np.ndarray:
        image = np.full((_SIZE, _SIZE, 3), (22, 26, 38), np.uint8)
        for index, (side, panel) in enumerate(zip(SIDES, self.panels)):
            columns = slice(4 + index * 56, 52 + index * 56)
            image[60:108, columns] = COLOURS[panel] if second == self.flash_s else (44, 50, 68)
            if side == self.side and not any(start <= second < start + 3 for start in WINDOWS):
                image[4:52, columns] = CUES[self.cue]
        return image

    def write(self, path: Path) -> Question:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, map(self.picture, range(SECONDS)), fps=1, gop=12, preset="ultrafast")
        return Question(
            id=path.stem,
            video_path=str(path.absolute()),
            question=QUESTION,
            options=tuple(COLOURS),
            answer="ABCD"[list(COLOURS).index(self.colour)],
            categories=(("side", self.side),),
            evidence=((float(self.flash_s), self.flash_s + 1.0),),
        )
