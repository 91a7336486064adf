"""The settings of distillation and of SFT."""

from dataclasses import dataclass

from ..errors import InputError, require_at_least
from ..policy import SamplingConfig
from ..training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class DistillConfig:
    output_dir: str
    """Receives dialogues.jsonl. A run that it holds is continued."""
    tries: int = 4
    """Most episodes for a question. A question gives at most one dialogue."""
    min_look_share: float = 0.45
    """Least share of the dialogues that look further before they answer."""

    def __post_init__(self) -> None:
        require_at_least(self, 1, "tries")
        if not 0 <= self.min_look_share <= 1:
            raise InputError(f"min_look_share must be from 0 to 1, got {self.min_look_share}")


@dataclass(frozen=True, kw_only=True)
class TeacherSampling(SamplingConfig):
    temperature: float = 0.7
    """0 is greedy, and makes one try a question."""


@dataclass(frozen=True, kw_only=True)
class SftConfig(TrainConfig):
    data: str
    """A dialogue file."""
    videos: str | None = None
    """The folder that its video paths start from. Default: the file's own."""
    learning_rate: float = 2e-5
    num_train_epochs: float = 2
    dialogues_per_step: int = 16
    """Dialogues in an update, over all ranks."""
    probe_loss: bool = False
    """Also teach the dialogue's answer at EAGER's probes, which a model trained from scratch could not read."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "dialogues_per_step")
