"""The settings of distillation and of SFT."""

from dataclasses import dataclass
from typing import Any

from ..policy import SamplingConfig
from ..settings import Count, NonNegative, Positive, Settings, Share
from ..training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class DistillConfig(Settings):
    output_dir: str
    """Receives dialogues.jsonl. A run that it holds is resumed."""
    tries: Count = 4
    """Most episodes for a question. A question gives at most one dialogue."""
    min_look_share: Share = 0.45
    """Least share of the dialogues that look further before they answer."""
    guided: bool = False
    """Put each reply together from the model's answers to short questions. A model can then be its own teacher."""


@dataclass(frozen=True, kw_only=True)
class TeacherSampling(SamplingConfig):
    temperature: NonNegative = 0.7
    """0 is greedy, and is the default under the guide: sampling makes a small model's descriptions wrong."""


def guided_defaults(given: dict[str, Any]) -> dict[str, Any]:
    return {"temperature": 0.0} if given.get("guided") else {}


@dataclass(frozen=True, kw_only=True)
class SftConfig(TrainConfig):
    data: str
    """A dialogue file."""
    videos: str | None = None
    """A folder to take the videos from. Default: those that the dialogues were written on."""
    learning_rate: NonNegative = 2e-5
    num_train_epochs: Positive = 2
    dialogues_per_step: Count = 16
    """Dialogues in an update, over all ranks."""
    probe_loss: bool = False
    """Also teach the dialogue's answer at EAGER's probes, which a model trained from scratch could not read."""
