"""TRL's `SFTTrainer`, fed by our renderer and packed forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
import trl
from datasets import Dataset

from ..engine.packing import Pack
from ..env import Question, VideoError
from ..training.models import TrainingModels
from ..training.resumable import ResumableTrainer
from ..training.trainer import trainer_arguments
from .config import SftConfig
from .dialogues import Dialogue, Replay, replay
from .examples import dialogue_examples


class SftTrainer(ResumableTrainer, trl.SFTTrainer):  # pyright: ignore[reportIncompatibleMethodOverride]
    config: SftConfig  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(
        self,
        models: TrainingModels,
        dialogues: Sequence[Dialogue],
        config: SftConfig,
        eval_questions: Sequence[Question] = (),
    ) -> None:
        # An unreadable video keeps its place, so that the order of the data does not depend on it.
        self.replays = list(models.policy.frame_loader.pool.map(lambda each: _replay(each, models), dialogues))
        args = trl.SFTConfig(
            **trainer_arguments(config, models), max_length=None, dataset_kwargs={"skip_prepare_dataset": True}
        )
        super().__init__(
            models,
            config,
            videos=[dialogue.question.video_path for dialogue in dialogues],
            items_per_step=config.dialogues_per_step,
            eval_questions=eval_questions,
            args=args,
            train_dataset=Dataset.from_dict({"dialogue": range(len(dialogues))}),
            data_collator=list,
        )

    def training_step(self, *_: Any, **__: Any) -> torch.Tensor:
        step, frame_loader = self.state.global_step, self.models.policy.frame_loader
        chosen = [{i: self.replays[i] for i in self.batch_indices(n)} for n in (step, step + 1)]
        self.unreadable |= {self.videos[i]: str(r) for i, r in chosen[0].items() if isinstance(r, VideoError)}
        batch, following = ([each for each in part.values() if isinstance(each, Replay)] for part in chosen)
        for replays in (batch, following):
            frame_loader.prefetch(frame for each in replays for seen, _ in each.lessons for frame in seen.frames)
        examples = [
            example
            for each in batch
            for example in dialogue_examples(each, self.models.policy.renderer, self.config.probe_loss)
        ]

        def loss_sum(pack: Pack, features: list[torch.Tensor]) -> torch.Tensor:
            with self.stopwatch("forward"):
                logprobs, entropy = self.models.lm.logprobs(pack, features, examples)
            self.tally("entropy", entropy.sum(), len(entropy))
            return -logprobs.sum()

        return self.backward(self.make_packs(examples), examples, loss_sum)

    def _send_telemetry(self) -> None:
        """TRL would report the run to the Hub."""


def _replay(dialogue: Dialogue, models: TrainingModels) -> Replay | VideoError:
    try:
        return replay(dialogue, models.policy.env_config, models.policy.cost)
    except VideoError as error:
        return error
