"""An SFT run, from its settings to its model. All that needs no weights is checked before torch is imported."""

from contextlib import suppress

from ..env import EnvConfig, VideoError
from ..plugins import load_plugins
from ..policy import ModelConfig
from ..tasks import DataConfig
from ..training.preflight import held_out_questions, unfinished_run
from .config import SftConfig
from .dialogues import read_dialogues, replay

_SHOWN = 2
"""SFT samples nothing while it trains, so at its end it plays this many questions for the report."""


def train_sft(model: ModelConfig, config: SftConfig, env: EnvConfig) -> None:
    """Train, or resume, the run in `config.output_dir`."""
    model.require_local()
    load_plugins(model.plugins)
    dialogues = read_dialogues(config.data, config.videos)
    questions = [dialogue.question for dialogue in dialogues]
    replies = [turn.reply for dialogue in dialogues for turn in dialogue.turns]
    run = unfinished_run([model, config], env, questions, replies)
    if run is None:
        return
    eval_questions = held_out_questions(config, DataConfig(data=config.data, videos=config.videos), env)
    with suppress(VideoError):  # Dialogues of another agent fail here, and an unreadable video is skipped later.
        replay(dialogues[0], env)

    # Dialogues hold the observer's reports, so only evaluation needs it at hand.
    playable = eval_questions if eval_questions or env.observer else questions
    shown = list(dict.fromkeys(playable))[:_SHOWN]

    from ..training.lifetime import running_stage
    from ..training.loop import train
    from ..training.models import load_models
    from .sft import Sft

    with running_stage(model):
        models = load_models(model, env, config, with_reference=False, with_assistants=bool(shown))
        train(Sft(models, dialogues, config), run, eval_questions, shown)
        del models  # The end of the block frees them.
