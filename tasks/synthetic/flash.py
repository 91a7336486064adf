"""Synthetic videos whose answer only a policy that chooses its frames can find.

A banner shows a colour and a side for the whole video. The colour names one of eight short windows. For one second in
that window, two panels light up, and the answer is the colour of the panel on the banner's side. The banner is dark
during the windows, so the side has to be remembered. Uniform sampling at 3 or 8 frames misses every window.

`OpenScene` asks about the same videos with no options. `PairScene` hides the side in a window of its own.
`banner_questions` asks four more things about a video, which any of its first frames settles.
"""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from ...env import Question, write_video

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
EARLY = WINDOWS[:4]
LATE = WINDOWS[4:]
_SIZE = 112


@dataclass(frozen=True)
class Scene:
    cue: str
    side: str
    window: int
    flash_s: int
    panels: tuple[str, str]

    @classmethod
    def draw(cls, rng: random.Random, *, honest_cue: bool = True) -> Self:
        """Without an honest cue, the banner's colour says nothing about the window."""
        cue = rng.randrange(len(CUES))
        other = rng.choice(WINDOWS)
        window = WINDOWS[cue] if honest_cue else other
        left, right = rng.choices(list(COLOURS), k=2)
        return cls(list(CUES)[cue], rng.choice(SIDES), window, window + rng.randrange(3), (left, right))

    @property
    def colour(self) -> str:
        return self.panels[SIDES.index(self.side)]

    def banner(self, second: int, side: str) -> tuple[int, int, int] | None:
        return CUES[self.cue] if side == self.side and not _in_window(second) else None

    def picture(self, second: int) -> np.ndarray:
        image = np.full((_SIZE, _SIZE, 3), (22, 26, 38), np.uint8)
        for index, (side, panel) in enumerate(zip(SIDES, self.panels)):
            columns = slice(4 + index * 56, 52 + index * 56)
            image[60:108, columns] = COLOURS[panel] if second == self.flash_s else (44, 50, 68)
            colour = self.banner(second, side)
            if colour:
                image[4:52, columns] = colour
        return image

    def write(self, path: Path) -> Question:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, map(self.picture, range(SECONDS)), fps=1, gop=12, preset="ultrafast")
        return Question(
            id=path.stem,
            video_path=str(path.absolute()),
            question="Which colour flashes on the side of the banner?",
            options=tuple(COLOURS),
            answer="ABCD"[list(COLOURS).index(self.colour)],
            categories=(("side", self.side),),
            evidence=((float(self.flash_s), self.flash_s + 1.0),),
        )


class OpenScene(Scene):
    """The answer is both colours, in words: one of 16."""

    def write(self, path: Path) -> Question:
        text = "Which colours flash, from left to right?"
        return replace(super().write(path), question=text, options=(), answer=" and ".join(self.panels))


@dataclass(frozen=True)
class PairScene(Scene):
    """Two facts, at least 38 s apart. The banner has no side, and its colour names an early and a late window. A marker
    shows the side for one second of the early one, and two different colours flash in the late one. So the flash alone
    gives 50%, and no prompt of three frames can be sure to hold both."""

    early: int
    marker_s: int

    @classmethod
    def draw(cls, rng: random.Random, *, honest_cue: bool = True) -> Self:
        cue = rng.randrange(len(EARLY))
        early, late = (windows[cue] if honest_cue else rng.choice(windows) for windows in (EARLY, LATE))
        left, right = rng.sample(list(COLOURS), k=2)
        flash_s = late + rng.randrange(3)
        marker_s = early + rng.randrange(3)
        return cls(list(CUES)[cue], rng.choice(SIDES), late, flash_s, (left, right), early, marker_s)

    def banner(self, second: int, side: str) -> tuple[int, int, int] | None:
        if second == self.marker_s and side == self.side:
            return CUES["lime"]
        return None if _in_window(second) else CUES[self.cue]

    def write(self, path: Path) -> Question:
        return replace(super().write(path), question="Which colour flashes on the side that the marker showed?")


def banner_questions(scene: Scene, about_flash: Question) -> list[Question]:
    """Questions about the same video that need no further look."""
    on_the_left = scene.side == "left"
    asked = [
        ("Which side has the banner?", SIDES, on_the_left),
        ("Which side has no banner?", SIDES, not on_the_left),
        ("Is the banner on the left?", ("yes", "no"), on_the_left),
        ("Is the banner on the right?", ("yes", "no"), not on_the_left),
    ]
    return [
        Question(
            id=f"{about_flash.id}-{number}",
            video_path=about_flash.video_path,
            question=text,
            options=options,
            answer="A" if first_is_right else "B",
        )
        for number, (text, options, first_is_right) in enumerate(asked)
    ]


def _in_window(second: int) -> bool:
    return any(start <= second < start + 3 for start in WINDOWS)
