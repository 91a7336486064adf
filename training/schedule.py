"""Which items and which learning rate each step takes. Both follow from the settings and the step alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from transformers import get_scheduler

from .config import TrainConfig
from .ranks import rank, rank_count
from .stage import Stage


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Batches count from 0. Steps count from 1, so that step N is the state after N updates."""

    config: TrainConfig
    items: int
    items_per_batch: int
    updates_per_batch: int

    @classmethod
    def of(cls, stage: Stage[Any]) -> "Schedule":
        return cls(
            config=stage.config,
            items=len(stage.questions),
            items_per_batch=min(len(stage.questions), stage.items_per_batch),
            updates_per_batch=stage.updates_per_batch,
        )

    @property
    def batches_per_epoch(self) -> int:
        return math.ceil(self.items / self.items_per_batch)

    @property
    def steps_per_epoch(self) -> int:
        return self.batches_per_epoch * self.updates_per_batch

    @property
    def steps(self) -> int:
        if self.config.max_steps > 0:
            return self.config.max_steps
        return math.ceil(self.config.num_train_epochs * self.steps_per_epoch)

    @property
    def batches(self) -> int:
        return math.ceil(self.steps / self.updates_per_batch)

    def items_of(self, batch: int) -> list[int]:
        """This rank's share of a batch. An epoch's last batch is filled up from its beginning."""
        epoch, index = divmod(batch, self.batches_per_epoch)
        order = _shuffled(self.items, self.config.seed, epoch)
        chosen = order.take(index * self.items_per_batch + np.arange(self.items_per_batch), mode="wrap")
        return chosen[rank() :: rank_count()].tolist()

    def steps_of(self, batch: int) -> range:
        before = batch * self.updates_per_batch
        return range(before + 1, min(before + self.updates_per_batch, self.steps) + 1)

    def is_between_batches(self, step: int) -> bool:
        return step % self.updates_per_batch == 0 and step < self.steps

    def is_due(self, step: int, interval: int) -> bool:
        """What is done at intervals is also done after the last step."""
        return step % interval == 0 or step == self.steps

    def annealing(self, batch: int) -> float:
        """The factor on the learning rate, and on GRPO's beta, in all steps of a batch."""
        return self.config.annealing(batch / self.batches)

    def learning_rates(self, optimizer: torch.optim.Optimizer) -> Callable[[int], float]:
        """The learning rate as a function of the step, so that resuming restores no scheduler."""
        config = self.config
        warmup = config.warmup_steps
        warmup_steps = int(warmup) if warmup >= 1 else math.ceil(warmup * self.steps)
        scheduler: Any = get_scheduler(config.lr_scheduler_type, optimizer, warmup_steps, self.steps)
        factor = scheduler.lr_lambdas[0]

        def learning_rate(step: int) -> float:
            batch = (step - 1) // self.updates_per_batch
            return config.learning_rate * factor(step - 1) * self.annealing(batch)

        return learning_rate


@lru_cache(maxsize=3)
def _shuffled(items: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(items)
