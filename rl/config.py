"""GRPO's settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from ..errors import InputError
from ..settings import Count, NonNegative, Positive
from ..training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class GrpoConfig(TrainConfig):
    questions_per_step: Count = 8
    """Questions in a batch, over all ranks."""
    num_generations: Annotated[int, Field(ge=2)] = 8
    """Episodes for each question."""
    num_iterations: Count = 1
    """Updates on each batch; each counts as a step."""
    temperature: Positive = 1.0
    beta: NonNegative = 0.001
    """Weight of the KL divergence from the starting policy; 0 keeps no reference model."""
    epsilon: Positive = 0.2
    """The probability ratio is clipped to 1 +- epsilon."""
    scale_rewards: Literal["none", "group"] = "none"
    """group divides advantages by their group's deviation, as the paper does. That makes tiny differences large."""
    max_sampler_gap: Positive | None = None
    """Stop if sampler and trainer differ by more in a token's mean log-probability. Default: 0.001, or 0.05 in bf16."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.save_steps % self.num_iterations:
            raise InputError("save_steps must be a multiple of num_iterations: a checkpoint does not hold a batch")
