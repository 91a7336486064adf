"""LensWalk's observer: a second model that sees a call's frames, and tells the policy in words what they show."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from ..video.frame import Frame
from .config import EnvConfig
from .memory import SUBJECT_ROW, read_subjects
from .observation import Look, Observation
from .prompts import Prompter, question_text
from .question import Question
from .state import State

T = TypeVar("T")
Observer = Callable[[Sequence[Observation]], Sequence[str]]
"""Replies to prompts that do not depend on each other, and so may be answered in parallel."""
ObserverCalls = Generator[list[Observation], Sequence[str], T]
"""Work that yields prompts for the observer and receives its replies."""

_LOOKING = (
    "You watch frames of a video for someone who cannot see them. Answer their query briefly, from these frames "
    "alone. Describe the people and things that matter, and say so if the frames do not show what is asked."
)
_CITING = " Give the time of each thing that you report."
_TABULATING = (
    "You keep a table of the subjects in a video: its people, animals and things that matter. Rewrite the table to "
    f"take in the new report. A subject keeps its id. Reply with the whole table alone, a row a line:\n{SUBJECT_ROW}"
)


def consult(looks: Sequence[Look], question: Question, state: State, prompter: Prompter) -> ObserverCalls[None]:
    """Put the observer's report on these looks into `state`, and have it rewrite the subject table."""
    config = prompter.config
    instructions = _LOOKING + _CITING * config.anchors
    queries = [f"Query: {look.query.strip() or question_text(question)}\n" for look in looks]
    replies = yield [
        _prompt(config, instructions, query, *prompter.captioned(look.frames, question, state))
        for look, query in zip(looks, queries)
    ]
    state.report = "\n".join(f"{_extent(look)}: {reply.strip()}" for look, reply in zip(looks, replies, strict=True))
    if config.subject_table:
        [table] = yield [_prompt(config, _TABULATING, f"Table:\n{state.subjects}\n\nNew report:\n{state.report}")]
        state.subjects = read_subjects(table) or state.subjects


def finish(work: ObserverCalls[T], observer: Observer | None) -> T:
    """Do the work, waiting for the observer whenever it is needed."""
    try:
        prompts = next(work)
        while observer:
            prompts = work.send(observer(prompts))
    except StopIteration as end:
        return end.value
    raise TypeError("the config names an observer, so VideoEnv needs its `observer` argument")


def _prompt(config: EnvConfig, instructions: str, *parts: str | Frame) -> Observation:
    return Observation(instructions=instructions, parts=parts, max_new_tokens=config.max_new_tokens)


def _extent(look: Look) -> str:
    times = [frame.time_s for frame in look.frames]
    return f"At {times[0]:.10g} s" if len(times) == 1 else f"{len(times)} frames, {min(times):.10g}-{max(times):.10g} s"
