"""SFT as a stage of the training loop: the dialogues' replies, and their negative log-likelihood."""

from collections.abc import Mapping, Sequence

import torch

from ..engine.packing import Pack
from ..env import VideoError
from ..training.metrics import Metrics
from ..training.models import TrainingModels
from ..training.stage import Batch
from .config import SftConfig
from .dialogues import Dialogue, Replay, replay
from .examples import dialogue_examples


class Sft:
    def __init__(self, models: TrainingModels, dialogues: Sequence[Dialogue], config: SftConfig) -> None:
        self.models = models
        self.config = config
        self.videos = [dialogue.question.video_path for dialogue in dialogues]
        self.items_per_batch = config.dialogues_per_step
        self.updates_per_batch = 1
        # An unreadable video keeps its place, so that the order of the data does not depend on it.
        self._replays = list(models.policy.frame_loader.pool.map(self._replay, dialogues))

    def make_batch(self, number: int, items: Sequence[int], next_items: Sequence[int]) -> Batch:
        self._prefetch(items)
        self._prefetch(next_items)
        batch = Batch()
        for item in items:
            played = self._replays[item]
            if isinstance(played, VideoError):
                batch.unreadable[self.videos[item]] = str(played)
            else:
                batch.examples += dialogue_examples(played, self.models.policy.renderer, self.config.probe_loss)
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

    def _replay(self, dialogue: Dialogue) -> Replay | VideoError:
        try:
            return replay(dialogue, self.models.policy.env_config, self.models.policy.cost)
        except VideoError as error:
            return error

    def _prefetch(self, items: Sequence[int]) -> None:
        replays = [self._replays[item] for item in items]
        observations = [seen for played in replays if isinstance(played, Replay) for seen, _ in played.lessons]
        frames = [frame for seen in observations for frame in seen.frames]
        self.models.policy.frame_loader.prefetch(frames, encoded=not self.models.lm.tower)
