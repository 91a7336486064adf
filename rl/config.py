"""GRPO's settings."""

from dataclasses import dataclass

from ..errors import InputError, require_at_least
from ..training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class GrpoConfig(TrainConfig):
    questions_per_step: int = 8
    """Questions in a batch, over all ranks."""
    num_generations: int = 8
    """Episodes for each question."""
    num_iterations: int = 1
    """Updates on each batch; each counts as a step."""
    temperature: float = 1.0
    beta: float = 0.001
    """Weight of the KL divergence from the starting policy; 0 keeps no reference model."""
    epsilon: float = 0.2
    """The probability ratio is clipped to 1 +- epsilon."""
    max_sampler_gap: float = 0.5
    """Stop if sampler and trainer differ by more than this in the mean log-probability of a token."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "questions_per_step", "num_iterations")
        require_at_least(self, 2, "num_generations")
        require_at_least(self, 0, "beta")
        require_at_least(self, 0, "temperature", "epsilon", "max_sampler_gap", strictly=True)
        if self.save_steps % self.num_iterations:
            raise InputError("save_steps must be a multiple of num_iterations: a checkpoint does not hold a batch")
