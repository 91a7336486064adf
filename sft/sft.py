"""SFT as a stage of the training loop: the dialogues' replies, and their negative log-likelihood."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import lru_cache

import torch

from ..engine.packing import Pack
from ..env import VideoError
from ..errors import InputError
from ..policy import Policy
from ..training.faults import Fault
from ..training.metrics import Metrics
from ..training.models import TrainingModels
from ..training.schedule import Schedule
from ..training.stage import Batch
from .config import SftConfig
from .dialogues import Dialogue, Replay, replay
from .examples import dialogue_examples

_KEPT_REPLAYS = 8192
"""So many dialogues are replayed only once, however many epochs there are."""


class Sft:
    """A `Stage` whose items are dialogues. Workers replay them two batches ahead, and read their frames one ahead."""

    def __init__(self, models: TrainingModels, dialogues: Sequence[Dialogue], config: SftConfig) -> None:
        self.models = models
        self.config = config
        # A dialogue that fails keeps its place, so that the order of the data does not depend on it.
        self.questions = [dialogue.question for dialogue in dialogues]
        self.items_per_batch = config.dialogues_per_step
        self.updates_per_batch = 1
        self._schedule = Schedule.of(self)
        policy = models.policy

        @lru_cache(maxsize=_KEPT_REPLAYS)
        def replaying(item: int) -> Future[Replay | Fault]:
            return policy.frame_loader.pool.submit(_replay_or_fault, dialogues[item], policy)

        self._replaying = replaying

    def make_batch(self, number: int, items: Sequence[int], next_items: Sequence[int]) -> Batch:
        replays = self._replays(items)
        self._prefetch_frames(replays)
        self._prefetch_frames(self._replays(next_items))
        for item in self._schedule.items_of(number + 2):
            self._replaying(item)

        batch = Batch()
        for item, played in zip(items, replays):
            if isinstance(played, Fault):
                batch.faults[item] = played
            else:
                batch.examples += dialogue_examples(played, self.models.policy.renderer, self.config.probe_loss)
        batch.metrics.add("error_rate", len(batch.faults), len(items))
        return batch

    def loss(
        self, batch: Batch, pack: Pack, features: list[torch.Tensor], first_update: bool, metrics: Metrics
    ) -> torch.Tensor:
        with self.models.policy.stopwatch("forward"):
            logprobs, entropy = self.models.lm.logprobs(pack, features, batch.examples)
        metrics.add("entropy", entropy.sum(), len(entropy))
        return -logprobs.sum()

    def check(self, step: int, means: Mapping[str, float]) -> None:
        """No metric of SFT calls for a warning."""

    def _replays(self, items: Sequence[int]) -> list[Replay | Fault]:
        under_way = [self._replaying(item) for item in items]
        return [future.result() for future in under_way]

    def _prefetch_frames(self, replays: Sequence[Replay | Fault]) -> None:
        observations = [seen for played in replays if isinstance(played, Replay) for seen, _ in played.lessons]
        frames = [frame for seen in observations for frame in seen.frames]
        self.models.policy.frame_loader.prefetch(frames, encoded=not self.models.lm.tower)


def _replay_or_fault(dialogue: Dialogue, policy: Policy) -> Replay | Fault:
    try:
        return replay(dialogue, policy.env_config, policy.cost)
    except (InputError, VideoError) as error:
        return Fault.of(dialogue.question, error)
