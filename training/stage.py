"""What a training stage gives the loop: a batch and a loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import torch

from ..engine.packing import Pack
from ..engine.sequences import Example
from ..env import Question
from ..storage.records import Record
from .config import TrainConfig
from .faults import Fault
from .metrics import Metrics
from .models import TrainingModels


@dataclass(kw_only=True)
class Batch:
    """One rank's share of a batch."""

    examples: list[Example] = field(default_factory=list)
    faults: dict[int, Fault] = field(default_factory=dict)
    """What went wrong with each item that was skipped, in whole or in part."""
    metrics: Metrics = field(default_factory=Metrics)
    """These are logged with the batch's first update."""
    episodes: list[Record] = field(default_factory=list)
    """A sample for `trajectories.jsonl`."""


B = TypeVar("B", bound=Batch)


class Stage(Protocol[B]):
    """A stage trains on numbered items, which are questions or dialogues. Every rank calls every method."""

    models: TrainingModels
    items_per_batch: int
    """Counted over all ranks."""
    updates_per_batch: int

    @property
    def config(self) -> TrainConfig: ...

    @property
    def questions(self) -> Sequence[Question]:
        """The question of each item."""
        ...

    def make_batch(self, number: int, items: Sequence[int], next_items: Sequence[int]) -> B:
        """This rank's examples for batch `number`, counted from 0. `next_items` are given for prefetching."""
        ...

    def loss(
        self, batch: B, pack: Pack, features: list[torch.Tensor], first_update: bool, metrics: Metrics
    ) -> torch.Tensor:
        """The loss of one micro-batch, summed over its reply tokens. Other figures are added to `metrics`."""
        ...

    def check(self, step: int, means: Mapping[str, float]) -> None:
        """Look at a step's metrics over all ranks, and warn, or raise an error before any weight changes."""
        ...
