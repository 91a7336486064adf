"""The settings that `foveate train` has besides those of its stages."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from ..config_files import read_config
from ..errors import InputError
from ..policy.config import require_plain_url
from ..settings import Count, NonNegative, Positive, Settings, Share
from ..sft.config import DistillConfig, SftConfig


@dataclass(frozen=True, kw_only=True)
class PipelineConfig(Settings):
    sft: bool = True
    """Start with dialogues and SFT. false starts GRPO from the model as it is."""
    teacher: str | None = None
    """A stronger model that writes the dialogues. Default: the model writes its own, under a guide."""
    teacher_base_url: str | None = None
    """The teacher's server; without one it runs locally. A key is read from OPENAI_API_KEY."""
    dialogue_questions: Count = 2000
    """Most questions, drawn at random, for which a dialogue is sought."""
    tries: Count = DistillConfig.tries
    """Most episodes for each of those questions."""
    min_look_share: Share = DistillConfig.min_look_share
    """Least share of the dialogues that look further before they answer."""
    teacher_temperature: NonNegative | None = None
    """The temperature at which dialogues are written. Default: 0.7 for a teacher, and 0 under the guide."""
    dialogues_per_step: Count = SftConfig.dialogues_per_step
    """Dialogues in an SFT update, over all ranks."""
    sft_learning_rate: NonNegative = 2e-4
    """learning_rate is GRPO's. Where all weights are trained, this one defaults to 2e-5."""
    sft_epochs: Positive = SftConfig.num_train_epochs
    held_out_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of data on which the best checkpoint is chosen. Whole videos are held out."""
    max_held_out: Count = 256
    """About the most questions that are held out, as they are answered every eval_steps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_plain_url("teacher_base_url", self.teacher_base_url)
        if self.teacher_base_url and not self.teacher:
            raise InputError("teacher_base_url needs the name of a model on that server; add --teacher MODEL")
        if self.teacher and not self.sft:
            raise InputError("a teacher writes dialogues for SFT; leave out --teacher, or --sft false")


def default_recipe(given: dict[str, Any]) -> dict[str, Any]:
    """The values of the keys that are not given. They suit a LoRA, unless use_peft is false."""
    recipe = read_config("train/full.yaml" if given.get("use_peft") is False else "train/lora.yaml")
    if "num_train_epochs" in given:
        del recipe["max_steps"]
    return recipe
