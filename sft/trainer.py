"""TRL's `SFTTrainer`, fed by our renderer and packed forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
import trl
from datasets import Dataset

from ..env import Question
from ..policy.packing import Pack
from ..policy.renderer import Example
from ..training.learner import Learner
from ..training.trainer import PackedTrainer, trainer_arguments
from .config import SftConfig
from .dialogues import Replay


class SftTrainer(PackedTrainer, trl.SFTTrainer):  # pyright: ignore[reportIncompatibleMethodOverride]
    config: SftConfig  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(
        self, learner: Learner, replays: Sequence[Replay], config: SftConfig, eval_questions: Sequence[Question] = ()
    ) -> None:
        self.replays = replays
        args = trl.SFTConfig(
            **trainer_arguments(config, learner), max_length=None, dataset_kwargs={"skip_prepare_dataset": True}
        )
        super().__init__(
            learner,
            config,
            items=len(replays),
            items_per_step=config.dialogues_per_step,
            eval_questions=eval_questions,
            args=args,
            train_dataset=Dataset.from_dict({"dialogue": range(len(replays))}),
            data_collator=list,
        )

    def training_step(self, *_: Any, **__: Any) -> torch.Tensor:
        step, encoder = self.state.global_step, self.learner.policy.encoder
        batch, following = ([self.replays[i] for i in self.batch_indices(n)] for n in (step, step + 1))
        for replays in (batch, following):
            encoder.prefetch(frame for each in replays for seen, _ in each.lessons for frame in seen.frames)
        examples = [example for each in batch for example in self.examples(each)]

        def loss_sum(pack: Pack, features: list[torch.Tensor]) -> torch.Tensor:
            with self.stopwatch("forward"):
                logprobs, entropy = self.learner.decoder.logprobs(pack, features, examples)
            self.tally("entropy", entropy.sum(), len(entropy))
            return -logprobs.sum()

        return self.backward(self.make_packs(examples), sum(len(example.reply) for example in examples), loss_sum)

    def examples(self, replay: Replay) -> list[Example]:
        """Loss falls on the replies alone, and with `probe_loss` on the answer's letter after each prompt."""
        renderer = self.learner.policy.renderer
        prompts = [renderer.prompt(observation) for observation, _ in replay.lessons]
        examples = [Example(prompt, renderer.reply(reply)) for prompt, (_, reply) in zip(prompts, replay.lessons)]
        letters = replay.lessons[0][0].letters
        if self.config.probe_loss and letters:
            prompts += [renderer.prompt(replay.remembered)] if replay.remembered else []
            examples += [renderer.probes(prompt, letters)[letters.index(replay.answer)] for prompt in prompts]
        return examples

    def _send_telemetry(self) -> None:
        """TRL would report the run to the Hub."""

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """TRL's card would describe a text model."""
