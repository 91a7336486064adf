"""Dialogue files hold replies and frame times. Prompts and pixels come from replaying them in the environment."""

import json
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ..env import Answer, EnvConfig, Invalid, Observation, Question, TokenCost, VideoEnv
from ..errors import InputError
from ..storage.agent import saved_agent
from ..storage.records import require_version
from ..tasks import question_from_record, question_record, read_json_lines

FORMAT_VERSION = 1
_SUMMARY = re.compile(r"<summarize>(.*?)</summarize>", re.DOTALL)


@dataclass(frozen=True)
class DialogueTurn:
    frame_times_s: tuple[float, ...]
    """The frames that the teacher saw before this reply."""
    reply: str
    observer_replies: tuple[str, ...] = ()
    """What an observer wrote about those frames."""


@dataclass(frozen=True)
class Dialogue:
    question: Question
    turns: tuple[DialogueTurn, ...]
    source: str = "dialogue"
    """File and line, for messages."""


@dataclass(frozen=True)
class Replay:
    lessons: list[tuple[Observation, str]]
    """Each valid reply, after the observation that it answers."""
    answer: str
    remembered: Observation | None
    """The question with the last summary and no frames."""


TURNS = TypeAdapter(tuple[DialogueTurn, ...])


def write_dialogues(path: str | Path, dialogues: Iterable[Dialogue]) -> None:
    folder = Path(path).absolute().parent
    with Path(path).open("w", encoding="utf-8") as file:
        for dialogue in dialogues:
            question = question_record(dialogue.question)
            video = Path(dialogue.question.video_path)
            question["video_path"] = str(video.relative_to(folder) if video.is_relative_to(folder) else video)
            turns = TURNS.dump_python(dialogue.turns, mode="json", exclude_defaults=True)
            print(json.dumps({"format_version": FORMAT_VERSION, "question": question, "turns": turns}), file=file)


def read_dialogues(path: str | Path, videos: str | Path | None = None) -> list[Dialogue]:
    dialogues = []
    for line, record in read_json_lines(path):
        source = f"{path}, line {line}"
        if not (isinstance(record, dict) and record.get("turns") and isinstance(record.get("question"), dict)):
            raise InputError(f"{source} is not a dialogue; make dialogues from questions with `foveate distill`")
        require_version(record.get("format_version"), FORMAT_VERSION, source)
        try:
            question = question_from_record(record["question"], Path(videos or Path(path).parent))
            dialogues.append(Dialogue(question, TURNS.validate_python(record["turns"]), source))
        except (InputError, ValidationError) as error:
            raise InputError(f"{source}: {error}") from error
    if not dialogues:
        raise InputError(f"{path} holds no dialogues; make some with `foveate distill`")
    return dialogues


def with_memory(dialogue: Dialogue, memory: str) -> Dialogue:
    """The dialogue as an agent with another memory would write it.

    For `notes` each summary loses the names of its fields, and for `none` and `history` it is dropped.
    """
    if memory not in ("notes", "none", "history"):
        return dialogue

    def restate(summary: re.Match[str]) -> str:
        if memory != "notes":
            return ""
        fields = [field.strip(" .\n") for field in re.split(r"\b[POHUR]:", summary[1])]
        notes = ". ".join(field for field in fields if field) or "Nothing"
        return f"<summarize>{notes}.</summarize>"

    turns = tuple(replace(turn, reply=_SUMMARY.sub(restate, turn.reply, count=1)) for turn in dialogue.turns)
    return replace(dialogue, turns=turns)


def dialogue_agent(settings: dict[str, Any]) -> dict[str, Any]:
    """The agent settings that lie beside the dialogue file which `settings` name, if any."""
    folder = Path(settings["data"]).absolute().parent
    # A dialogue holds replies and no prompts, so a new student need not learn it under 0.1.0's, which hold it back.
    return saved_agent(str(folder), settings.get("agent"), migrate=False) if folder.is_dir() else {}


def replay(dialogue: Dialogue, config: EnvConfig, cost: TokenCost | None = None) -> Replay:
    """Play the replies again. The environment must show the frames that the teacher saw, and end where it ended."""
    stored = deque(reply for turn in dialogue.turns for reply in turn.observer_replies)
    if stored and not config.observer:
        raise _mismatch(dialogue, "it was written with an observer")

    def observer(prompts: Sequence[Observation]) -> list[str]:
        if len(stored) < len(prompts):
            raise _mismatch(dialogue, "it lacks an observer's reply")
        return [stored.popleft() for _ in prompts]

    # What counts as a summary was settled when the dialogue was kept.
    env = VideoEnv([dialogue.question], replace(config, strict_summary=False), cost, observer)
    observation, _ = env.reset()
    lessons = []
    action = None
    done = False
    for number, turn in enumerate(dialogue.turns, 1):
        shown = [frame.time_s for frame in env.state.shown]
        if done or not _same_times(shown, turn.frame_times_s):
            found = "the episode is over" if done else f"it shows frames at {shown} s"
            raise _mismatch(dialogue, f"turn {number} saw frames at {list(turn.frame_times_s)} s, but {found}")
        following, _, done, _, info = env.step(turn.reply)
        action = info["action"]
        if not isinstance(action, Invalid):
            # The plain prompt asks for no tags, so under it the student learns the answer alone.
            is_bare = observation.plain and isinstance(action, Answer)
            lessons.append((observation, action.text if is_bare else turn.reply.strip()))
        observation = following
    if not isinstance(action, Answer):
        raise _mismatch(dialogue, f"its last reply is not a valid answer ({action})")
    if stored:
        raise _mismatch(dialogue, "it holds more replies of an observer than these settings ask for")
    return Replay(lessons, action.text, env.memory_observation())


def _same_times(a: Sequence[float], b: Sequence[float]) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=0, atol=1e-3)


def _mismatch(dialogue: Dialogue, what: str) -> InputError:
    return InputError(
        f"{dialogue.source} does not replay: {what}. Train with the agent settings and the video that it was written "
        "with; `foveate distill` leaves them in foveate.json, which must stay beside the dialogues"
    )
