"""The short commands: each parses, then calls."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import evaluation
from ..env import EnvConfig, InputError, Question, Video
from ..policy import ModelConfig, SamplingConfig, load_policy, roll_out
from ..sft.dialogues import write_dialogues
from ..sft.teacher import format_teacher, teach
from ..tasks import DataConfig, question_record, require_videos
from .arguments import parse


@dataclass(frozen=True, kw_only=True)
class Output:
    output_dir: str
    """The folder to write to."""


@dataclass(frozen=True, kw_only=True)
class Ask:
    video: str
    question: str
    options: tuple[str, ...] = ()
    """Two to 26 answers to choose from. Default: an open-ended question."""


@dataclass(frozen=True, kw_only=True)
class Scripted(Output):
    dialogues_per_question: int = 1
    seed: int = 0


def ask(argv: Sequence[str]) -> None:
    classes = [Ask, ModelConfig, EnvConfig, SamplingConfig]
    asked, model, env, sampling = parse("foveate ask", classes, argv, positional=["video", "question"])
    if len(asked.options) == 1 or len(asked.options) > 26:
        raise InputError(f"give 2 to 26 options, or none for an open-ended question; got {len(asked.options)}")
    Video(asked.video)  # A bad file is reported before the model loads.
    question = Question(id="ask", video_path=asked.video, question=asked.question, options=asked.options)
    [trajectory] = roll_out(load_policy(model, env), [question], sampling)
    for number, turn in enumerate(trajectory.turns, 1):
        times = ", ".join(f"{time_s:g} s" for time_s in turn.frame_times_s) or "none"
        print(f"Turn {number}, frames: {times}\n{turn.completion.text}\n")
    if trajectory.answer is None:
        raise InputError(trajectory.error or "the model gave no valid answer; try --constrain true")
    option = dict(zip(question.letters, question.options)).get(trajectory.answer)
    print(f"Answer: {trajectory.answer}" + (f". {option}" if option else ""))


def evaluate(argv: Sequence[str]) -> None:
    classes = [ModelConfig, DataConfig, Output, EnvConfig, SamplingConfig]
    model, data, output, env, sampling = parse("foveate eval", classes, argv)
    require_videos(loaded := data.load())
    print(json.dumps(evaluation.evaluate(load_policy(model, env), loaded, output.output_dir, sampling), indent=2))


def questions(argv: Sequence[str]) -> None:
    [data] = parse("foveate questions", [DataConfig], argv, positional=["data"])
    for question in data.load():
        print(json.dumps(question_record(question)))


def dialogues(argv: Sequence[str]) -> None:
    data, scripted, env = parse("foveate dialogues", [DataConfig, Scripted, EnvConfig], argv)
    loaded, tries = labelled_questions(data), range(scripted.dialogues_per_question)
    written = [teach(q, format_teacher, env, f"{scripted.seed} {q.id} {n}") for q in loaded for n in tries]
    path = Path(scripted.output_dir, "dialogues.jsonl")
    if path.exists():
        raise InputError(f"{path} exists; choose another output_dir, or delete the file")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_dialogues(path, written)
    print(f"Wrote {len(written)} dialogues to {path}")


def labelled_questions(data: DataConfig) -> list[Question]:
    """Questions to learn from, each with its answer and its video."""
    loaded = data.load()
    if hidden := [question.id for question in loaded if question.answer is None]:
        raise InputError(
            f"{data.data}: {len(hidden)} questions have no answer, such as {hidden[0]}; use a labelled split"
        )
    require_videos(loaded)
    return loaded
