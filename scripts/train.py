"""The two training stages. All that can be checked without weights is checked before torch is imported."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..env import EnvConfig, Question, VideoEnv
from ..policy import ModelConfig
from ..rewards import RewardConfig
from ..rl.config import GrpoConfig
from ..sft.config import SftConfig
from ..sft.dialogues import read_dialogues, replay
from ..tasks import DataConfig, require_videos
from ..training.config import TrainConfig
from .arguments import parse
from .commands import labelled_questions

if TYPE_CHECKING:
    from ..training.learner import Learner

SFT_CLASSES = [ModelConfig, SftConfig, EnvConfig]
GRPO_CLASSES = [ModelConfig, DataConfig, GrpoConfig, RewardConfig, EnvConfig]


def sft(argv: Sequence[str]) -> None:
    model, config, env = parse("train_sft.py", SFT_CLASSES, argv)
    dialogues = read_dialogues(config.data, config.videos)
    require_videos([dialogue.question for dialogue in dialogues])
    held_out = _eval_questions(config, DataConfig(data=config.data, videos=config.videos))
    replay(dialogues[0], env)

    from ..sft.trainer import SftTrainer

    learner = _learner(model, env, config, with_reference=False)
    replays = list(learner.policy.encoder.pool.map(lambda d: replay(d, env, learner.policy.cost), dialogues))
    SftTrainer(learner, replays, config, held_out).fit()


def grpo(argv: Sequence[str]) -> None:
    model, data, config, rewards, env = parse("train_grpo.py", GRPO_CLASSES, argv)
    questions, held_out = labelled_questions(data), _eval_questions(config, data)
    VideoEnv(questions, env)

    from ..rl.trainer import GrpoTrainer

    learner = _learner(model, env, config, with_reference=config.beta > 0)
    GrpoTrainer(learner, questions, config, rewards, held_out).fit()


def _eval_questions(config: TrainConfig, data: DataConfig) -> list[Question]:
    return labelled_questions(replace(data, data=config.eval_data)) if config.eval_data else []


def _learner(model: ModelConfig, env: EnvConfig, config: TrainConfig, *, with_reference: bool) -> "Learner":
    from transformers import set_seed

    from ..policy.loading import load_model
    from ..training.learner import Learner

    set_seed(config.seed)  # A LoRA starts from the same values on every rank.
    if Path(model.model).is_dir():  # A LoRA records its base, and must find it from any working directory.
        model = replace(model, model=str(Path(model.model).resolve()))
    return Learner(*load_model(model), model, env, config, with_reference=with_reference)
