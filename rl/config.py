"""GRPO's settings."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from ..errors import InputError
from ..plugins import look_up
from ..settings import Count, NonNegative, Positive, Share
from ..training.config import TrainConfig
from .advantages import ADVANTAGES, ScaleRewards
from .loss import LOSSES, ImportanceSamplingLevel


@dataclass(frozen=True, kw_only=True)
class GrpoConfig(TrainConfig):
    questions_per_step: Count = 8
    """Questions in a batch, over all ranks."""
    num_generations: Annotated[int, Field(ge=2)] = 8
    """Episodes for each question."""
    num_iterations: Count = 1
    """Updates on each batch; each counts as a step. save_steps is rounded up to whole batches."""
    temperature: Positive = 1.0
    advantage_func: str = "group_mean"
    """How a question's episodes are compared: with their mean return, or by a function in your plugins."""
    scale_rewards: ScaleRewards = "none"
    """group or batch divides advantages by the deviation of its returns. group makes tiny differences large."""
    loss_type: str = "dapo"
    """dapo, grpo, dr_grpo or cispo, as in TRL, or a loss in your plugins."""
    importance_sampling_level: ImportanceSamplingLevel = "token"
    """sequence gives all tokens of a turn one probability ratio, as GSPO does."""
    epsilon: Positive = 0.2
    """The probability ratio is clipped to between 1 - epsilon and 1 + epsilon_high."""
    epsilon_high: Positive | None = None
    """Default: epsilon. For cispo it is the largest ratio itself, and 5 by default."""
    beta: NonNegative = 0.001
    """Weight of the KL divergence from the starting policy; 0 keeps no reference model."""
    kl_type: Literal["sampled", "exact"] = "sampled"
    """Estimate the KL divergence from the sampled token, or sum it over the vocabulary."""
    anneal_to: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The factor that beta and the learning rate fall to together, between anneal_start and anneal_end."""
    anneal_start: Share = 0.25
    """A share of the run, as is anneal_end."""
    anneal_end: Share = 0.5
    max_sampler_gap: Positive | None = None
    """Stop if sampler and trainer differ by more in a token's mean log-probability. Default: 0.001, or 0.05 in bf16."""

    def __post_init__(self) -> None:
        super().__post_init__()
        look_up(ADVANTAGES, "advantage_func", self.advantage_func)
        look_up(LOSSES, "loss_type", self.loss_type)
        if self.anneal_start >= self.anneal_end:
            raise InputError(f"anneal_start ({self.anneal_start}) must be below anneal_end ({self.anneal_end})")
        # A checkpoint does not hold a batch, so it can be saved only after a batch's last update.
        batches_between_saves = math.ceil(self.save_steps / self.num_iterations)
        object.__setattr__(self, "save_steps", batches_between_saves * self.num_iterations)

    def annealing(self, share_done: float) -> float:
        """It is 1 until `anneal_start`, falls geometrically, and is `anneal_to` from `anneal_end` on."""
        progress = (share_done - self.anneal_start) / (self.anneal_end - self.anneal_start)
        return self.anneal_to ** min(max(progress, 0.0), 1.0)
