"""The demo's tasks. A new one needs scenes, a teacher, two recipes and an entry in `TASKS`."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..env import Observation, VideoEnv
from ..env.protocol import answer_reply, call_reply, select_reply
from ..tasks.synthetic import COLOURS, CUES, SIDES, WINDOWS, Scene
from ..tasks.tiles import PATTERNS, TileScene


@dataclass(frozen=True, kw_only=True)
class DemoTask:
    scene: Any
    """A class with `draw(rng, honest_cue=...)`, whose instances have `write(path)`, which returns a question."""
    teacher: Callable[[Any, VideoEnv, Observation, random.Random], str]
    """A scripted teacher that is also given the scene."""
    recipes: str
    """What precedes `sft.yaml` and `grpo.yaml` in the names of its recipes."""
    pieces: str
    """A regular expression for the task's own tokens, beside tags and letters. Text between tokens is a token too."""


def _words(*words: str) -> str:
    return rf" ?(?:{'|'.join(words)})\b"


def flash_teacher(scene: Scene, env: VideoEnv, observation: Observation, rng: random.Random) -> str:
    """Notes the banner, tries windows at random, and reads the flash if it meets it.

    It is lucky half of the time, so that the model sees enough flashes to learn to read them.
    """
    seen = env.state.seen_indices
    if scene.flash_s in seen:
        return answer_reply(str(env.question.answer), f" {scene.colour}")
    if observation.must_answer or (env.state.turns and rng.random() < 0.5):
        return answer_reply(rng.choice(observation.letters), "I must guess")
    others = [start for start in WINDOWS if start not in seen and start != scene.window]
    start = scene.window if rng.random() < 0.5 else rng.choice(others)
    summary = f"P: the banner O: {scene.cue} {scene.side} H: none U: the flash R: find it"
    return select_reply([start, start + 1, start + 2], summary, f" {scene.cue}{start}")


def tile_teacher(scene: TileScene, env: VideoEnv, observation: Observation, rng: random.Random) -> str:
    """Notes the lamp, crops a tile that on practice videos has nothing to do with it, and reads the pattern."""
    if env.state.turns:
        return answer_reply(str(env.question.answer), f" {scene.patterns[scene.tile]}")
    return call_reply("crop", {"time_s": 2, "box": scene.box}, f" {scene.cue}{scene.tile}")


TASKS = {
    "flash": DemoTask(
        scene=Scene,
        teacher=flash_teacher,
        recipes="demo/",
        pieces=rf"{_words(*CUES, *COLOURS, *SIDES)}|\d+\.\d|\d+",
    ),
    "tiles": DemoTask(
        scene=TileScene,
        teacher=tile_teacher,
        recipes="demo/tiles_",
        pieces=rf"</?tool_call>|{_words(*CUES, *PATTERNS)}|\d+\.\d+|\d+",
    ),
}
