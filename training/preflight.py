"""The checks of both stages that need no weights. Nothing here imports torch, so mistakes are reported at once."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..env import EnvConfig, Question
from ..errors import InputError
from ..storage.identity import input_hashes, settings_of
from ..storage.records import digest
from ..tasks import DataConfig
from .config import TrainConfig
from .faults import require_mostly_readable
from .run import Run


def unfinished_run(
    configs: Sequence[Any], env: EnvConfig, questions: Sequence[Question], replies: Sequence[str] = ()
) -> Run | None:
    """The run in `output_dir`, unless it is finished. `configs` are all of its settings but `env`."""
    settings = settings_of(*configs, env)
    # The same file may be reached from another working directory, by a path with other dots in it.
    located = [replace(question, video_path=os.path.abspath(question.video_path)) for question in questions]
    run = Run(settings | {"data_contents": _data_contents(questions, replies)} | input_hashes(settings, located))
    if run.finished:
        print(f"The run in {run.folder} is finished already.")
        return None
    require_trackers(settings["report_to"])
    require_mostly_readable([question.video_path for question in questions], env)
    return run


def require_trackers(report_to: Sequence[str]) -> None:
    for name in set(report_to) - {"none"}:
        if not (name.isidentifier() and find_spec(name)):
            raise InputError(f"report_to names {name!r}, which is not installed; install it, or name wandb or none")


def held_out_questions(
    config: TrainConfig, data: DataConfig, env: EnvConfig, given: Sequence[Question] | None = None
) -> Sequence[Question]:
    """The questions to evaluate on: those `given`, or else those of `eval_data`, which is read like `data`."""
    if given is not None:
        questions = given
    elif config.eval_data:
        questions = data.held_out(config.eval_data).load_labelled(all_videos=False)
    else:
        questions = []
    if questions:
        require_mostly_readable([question.video_path for question in questions], env)
    elif config.load_best_model_at_end:
        raise InputError("load_best_model_at_end needs held-out questions to choose by; add --eval_data FILE")
    return questions


def _data_contents(questions: Sequence[Question], replies: Sequence[str]) -> str:
    contents = [(q.id, Path(q.video_path).name, q.question, q.options, q.answer) for q in questions]
    return digest([*contents, *replies])
