"""Scripted teachers. They show the format, and have no skill at choosing frames."""

import math
import random
from collections.abc import Callable
from typing import Any

from ..env import EnvConfig, Observation, Question, VideoEnv
from ..env.protocol import answer_reply, call_reply, select_reply
from ..env.state import State
from ..errors import InputError
from .dialogues import Dialogue, DialogueTurn

Teacher = Callable[[VideoEnv, Observation, random.Random], str]


def teach(question: Question, teacher: Teacher, config: EnvConfig, seed: str) -> Dialogue:
    if config.observer:
        raise InputError("a scripted teacher has no observer; make such dialogues with `foveate distill`")
    env, rng = VideoEnv([question], config), random.Random(seed)
    observation, _ = env.reset()
    turns, done = [], False
    while not done:
        turns.append(DialogueTurn(tuple(frame.time_s for frame in observation.frames), teacher(env, observation, rng)))
        observation, _, done, _, _ = env.step(turns[-1].reply)
    return Dialogue(question, tuple(turns))


def format_teacher(env: VideoEnv, observation: Observation, rng: random.Random) -> str:
    """Looks at random frames for a random number of turns, and then gives the labelled answer."""
    state, question = env.state, env.question
    if observation.must_answer or rng.random() < (0.6 if state.turns else 0.35):
        times = [frame.time_s for frame in state.shown] or [0.0, state.timeline.duration_s]
        interval = next(iter(question.evidence), (min(times), max(times))) if env.config.cite else None
        return answer_reply(str(question.answer), "I have seen enough to answer.", interval)
    seen = ", ".join(map(str, state.seen_indices)) or "none"
    summary = (
        f"P: frames {seen}. O: they show only part of the video. H: no option is certain. "
        "U: what happens between them. R: look at other moments."
    )
    summary, thought = summary if env.memory.form else None, "I need more frames."
    usable = [name for name, tool in env.tools.items() if tool.limit(state)]
    name = rng.choice(usable) if len(usable) > 1 else usable[0]
    if name != "select":
        return call_reply(name, _random_arguments(name, state, rng), thought, summary)
    unseen = sorted(set(range(len(state.timeline))) - set(state.seen_indices))
    return select_reply(sorted(rng.sample(unseen, rng.randint(1, env.tools[name].limit(state)))), summary, thought)


def _random_arguments(tool: str, state: State, rng: random.Random) -> dict[str, Any]:
    def segment() -> dict[str, Any]:
        start_s, end_s = sorted(rng.sample(range(math.ceil(state.timeline.duration_s) + 1), 2))
        return {"start_s": start_s, "end_s": end_s}

    if tool not in ("scan", "focus", "stitch", "crop"):
        raise InputError(f"the scripted teacher cannot call {tool}; make such dialogues with `foveate distill`")
    if tool == "crop":
        left, top = rng.choices((0, 0.25, 0.5), k=2)
        return {"time_s": segment()["start_s"], "box": [left, top, left + 0.5, top + 0.5]}
    return {"segments": [segment() for _ in range(min(2, state.affordable))]} if tool == "stitch" else segment()
