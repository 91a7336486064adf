"""SFT's settings."""

from dataclasses import dataclass

from ..env.errors import require_at_least
from ..training.config import TrainConfig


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
