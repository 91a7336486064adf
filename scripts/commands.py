"""The short commands: each parses, then calls."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import evaluation
from ..env import EnvConfig, Question, Video
from ..errors import InputError, printable
from ..evaluation.report.thumbnails import MAX_THUMBNAILS
from ..policy import ModelConfig, SamplingConfig, load_policy
from ..progress import progress
from ..settings import Count, Natural, NonNegative, Settings
from ..sft.scripted import write_scripted_dialogues
from ..storage.folder import require_writable
from ..tasks import DataConfig, question_record, require_videos
from .arguments import parse


@dataclass(frozen=True, kw_only=True)
class Output(Settings):
    output_dir: str
    """The folder to write to."""


@dataclass(frozen=True, kw_only=True)
class Ask(Settings):
    video: str
    question: str
    options: tuple[str, ...] = ()
    """Two to 26 answers to choose from. Default: an open-ended question."""
    output_dir: str | None = None
    """A folder for report.html, which shows the frames."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.options) == 1 or len(self.options) > 26:
            raise InputError(f"give 2 to 26 options, or none for an open-ended question; got {len(self.options)}")


@dataclass(frozen=True, kw_only=True)
class Compare(Settings):
    runs: tuple[str, ...]
    """The output folders of evaluations. Each is tested against the first."""


@dataclass(frozen=True, kw_only=True)
class Report(Settings):
    folder: str
    """The output folder of an evaluation, an ask or a training run."""
    thumbnail_seconds: NonNegative = 600
    """Most time to spend on decoding thumbnails."""
    max_thumbnails: Natural = MAX_THUMBNAILS
    """Most frames in the page, at about 6 kB each."""
    videos: str | None = None
    """The folder of videos, if they have been moved apart from the run."""


@dataclass(frozen=True, kw_only=True)
class Scripted(Output):
    dialogues_per_question: Count = 1
    seed: int = 0


EVAL_CLASSES = [ModelConfig, DataConfig, Output, EnvConfig, SamplingConfig]


def ask(argv: Sequence[str]) -> None:
    classes = [Ask, ModelConfig, EnvConfig, SamplingConfig]
    asked, model, env, sampling = parse("foveate ask", classes, argv, positional=["video", "question"])
    path = str(Video(asked.video).path.absolute())  # A bad file is reported before the model loads.
    question = Question(id="ask", video_path=path, question=asked.question, options=asked.options)
    if asked.output_dir:
        require_writable(Path(asked.output_dir))
        evaluation.require_resumable(asked.output_dir, [question], model, env, sampling)
    record = evaluation.ask(load_policy(model, env), question, sampling, asked.output_dir)
    print(evaluation.transcript(record))
    if record["answer"] is None:
        raise InputError(record["error"] or "the model gave no valid answer; try --constrain true")


def evaluate(argv: Sequence[str]) -> None:
    model, data, output, env, sampling = parse("foveate eval", EVAL_CLASSES, argv)
    require_writable(Path(output.output_dir))
    selection = data.select()
    require_videos(selection.questions)
    evaluation.require_scorable(selection.questions, judged=bool(model.judge))
    evaluation.require_resumable(output.output_dir, selection.questions, model, data, env, sampling)
    results = evaluation.evaluate(
        load_policy(model, env),
        selection.questions,
        output.output_dir,
        sampling,
        data=data,
        left_out=selection.missing_videos,
        not_sampled=selection.not_sampled,
        bad_rows=selection.bad_rows,
    )
    if results:
        print(evaluation.synopsis(results, output.output_dir))
        if results["errors"] == results["questions"]:
            first_error = next(iter(results["first_errors"].values()))
            raise InputError(f"every question failed with an error, such as: {first_error}")


def compare(argv: Sequence[str]) -> None:
    [compared] = parse("foveate compare", [Compare], argv, positional=["runs"])
    print(evaluation.comparison_table(evaluation.compare(compared.runs)))


def report(argv: Sequence[str]) -> None:
    [wanted] = parse("foveate report", [Report], argv, positional=["folder"])
    path = evaluation.write_report(wanted.folder, wanted.thumbnail_seconds, wanted.max_thumbnails, wanted.videos)
    print(printable(str(path)))


def questions(argv: Sequence[str]) -> None:
    [data] = parse("foveate questions", [DataConfig], argv, positional=["data"])
    loaded = data.load()
    # In a terminal, the lines themselves show the progress.
    for question in loaded if sys.stdout.isatty() else progress(loaded, "Printing", "question"):
        print(json.dumps(question_record(question)))


def dialogues(argv: Sequence[str]) -> None:
    data, scripted, env = parse("foveate dialogues", [DataConfig, Scripted, EnvConfig], argv)
    write_scripted_dialogues(data, env, scripted.output_dir, scripted.dialogues_per_question, scripted.seed)
