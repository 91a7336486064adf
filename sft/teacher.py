"""Scripted teachers. They show the format, and have no skill at choosing frames."""

import random
from collections.abc import Callable

from ..env import EnvConfig, Observation, Question, VideoEnv
from ..env.protocol import answer_reply, select_reply
from .dialogues import Dialogue, DialogueTurn

Teacher = Callable[[VideoEnv, Observation, random.Random], str]


def teach(question: Question, teacher: Teacher, config: EnvConfig, seed: str) -> Dialogue:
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
        return answer_reply(str(question.answer), "I have seen enough to answer.")
    seen = state.seen_indices
    unseen = sorted(set(range(len(state.timeline))) - set(seen))
    wanted = sorted(rng.sample(unseen, rng.randint(1, min(env.config.frames_per_turn, state.affordable))))
    summary = (
        f"P: frames {', '.join(map(str, seen))}. O: they show only part of the video. H: no option is certain. "
        "U: what happens between them. R: look at other moments."
    )
    return select_reply(wanted, summary, "I need more frames.")
