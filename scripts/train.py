"""The two training stages. All that can be checked without weights is checked before torch is imported."""

import atexit
import gc
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..engine.out_of_memory import memory_advice
from ..env import EnvConfig, Question, VideoEnv, VideoError
from ..errors import InputError
from ..plugins import look_up
from ..policy import ModelConfig
from ..rewards import REWARDS, RewardConfig
from ..rl.config import GrpoConfig
from ..sft.config import SftConfig
from ..sft.dialogues import dialogue_agent, read_dialogues, replay
from ..storage.identity import input_hashes, settings_of
from ..storage.records import digest
from ..tasks import DataConfig
from ..training.config import TrainConfig
from ..training.faults import require_mostly_readable
from ..training.run import Run
from .arguments import parse

if TYPE_CHECKING:
    from ..training.models import TrainingModels
    from ..training.resumable import ResumableTrainer

SFT_CLASSES = [ModelConfig, SftConfig, EnvConfig]
GRPO_CLASSES = [ModelConfig, DataConfig, GrpoConfig, RewardConfig, EnvConfig]
_MATCHABLE_WORDS = 10
_SHOWN = 2
"""SFT samples nothing while it trains, so at its end it plays this many questions for the report."""


def sft(argv: Sequence[str]) -> None:
    model, config, env = configs = parse("train_sft.py", SFT_CLASSES, argv, defaults=dialogue_agent)
    dialogues = read_dialogues(config.data, config.videos)
    questions = [dialogue.question for dialogue in dialogues]
    if not (run := _unfinished_run(configs, questions, [turn.reply for each in dialogues for turn in each.turns])):
        return
    held_out = _eval_questions(config, DataConfig(data=config.data, videos=config.videos), env)
    with suppress(VideoError):
        replay(dialogues[0], env)

    from ..sft.trainer import SftTrainer

    # Dialogues hold the observer's reports, so only evaluation needs it at hand.
    shown = list(dict.fromkeys(held_out if held_out or env.observer else questions))[:_SHOWN]
    models = _models(model, env, config, with_reference=False, plays=bool(shown))
    _fit(SftTrainer(models, dialogues, config, held_out), run, shown)


def grpo(argv: Sequence[str]) -> None:
    model, data, config, rewards, env = configs = parse("train_grpo.py", GRPO_CLASSES, argv)
    questions = data.load_labelled(all_videos=False)
    require_earnable(questions, model, rewards, env)
    if not (run := _unfinished_run(configs, questions)):
        return
    held_out = _eval_questions(config, data, env)

    from ..rl.trainer import GrpoTrainer

    models = _models(model, env, config, with_reference=config.beta > 0, plays=True)
    _fit(GrpoTrainer(models, questions, config, rewards, held_out), run)


def require_earnable(questions: Sequence[Question], model: ModelConfig, rewards: RewardConfig, env: EnvConfig) -> None:
    """Refuse an agent that does not exist, and rewards that no episode could earn."""
    VideoEnv(questions, env)
    for name in rewards.reward_funcs:
        look_up(REWARDS, "reward_funcs", name)
    if rewards.grounding_weight and not (env.cite and any(question.evidence for question in questions)):
        raise InputError("grounding_weight needs --cite, and questions with evidence spans; add them, or set it to 0")
    wordy = sum(min(len(each.split()) for each in q.references) > _MATCHABLE_WORDS for q in questions)
    if wordy > len(questions) / 2 and not (model.judge or rewards.reward_funcs):
        raise InputError(
            f"{wordy} of the {len(questions)} reference answers have over {_MATCHABLE_WORDS} words, which no reply "
            "will match, so only looking would be paid for. Add --judge, --reward_funcs or --distractors"
        )


def _fit(trainer: "ResumableTrainer", run: Run, shown: Sequence[Question] = ()) -> None:
    from ..training.ranks import leave

    finished = False
    atexit.register(lambda: leave(in_step=finished))
    gc.collect()
    gc.freeze()  # Otherwise every full collection walks the millions of objects that the libraries hold.
    try:
        trainer.fit(run, shown)
    finally:
        gc.unfreeze()
    finished = True


def _unfinished_run(configs: Sequence[Any], questions: Sequence[Question], replies: Sequence[str] = ()) -> Run | None:
    """The run in `output_dir`, unless it is finished. The last of `configs` is the environment's."""
    settings = settings_of(*configs)
    contents = [(q.id, Path(q.video_path).name, q.question, q.options, q.answer) for q in questions]
    run = Run(settings | {"data_contents": digest([*contents, *replies])} | input_hashes(settings, questions))
    if run.finished:
        print(f"The run in {run.folder} is finished already.")
        return None
    for name in set(settings["report_to"]) - {"none"}:
        if not (name.isidentifier() and find_spec(name)):
            raise InputError(f"report_to names {name!r}, which is not installed; install it, or name wandb or none")
    require_mostly_readable([question.video_path for question in questions], configs[-1])
    return run


def _eval_questions(config: TrainConfig, data: DataConfig, env: EnvConfig) -> list[Question]:
    if not config.eval_data:
        return []
    questions = data.held_out(config.eval_data).load_labelled(all_videos=False)
    require_mostly_readable([question.video_path for question in questions], env)
    return questions


def _models(
    model: ModelConfig, env: EnvConfig, config: TrainConfig, *, with_reference: bool, plays: bool
) -> "TrainingModels":
    from transformers import set_seed

    from ..engine.loading import load_model
    from ..training.models import TrainingModels

    model.require_local()
    set_seed(config.seed)  # A LoRA starts from the same values on every rank.
    if Path(model.model).exists():  # A LoRA must find its base from any working directory.
        model = replace(model, model=str(Path(model.model).resolve()))
    with memory_advice("loading the model", "its size, or set beta to 0, which keeps no reference"):
        models = TrainingModels(*load_model(model), model, env, config, with_reference=with_reference)
        # Loaded now, so that a wrong name fails before any step.
        _ = plays and (models.policy.observer, models.policy.judge)
    return models
