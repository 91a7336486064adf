"""The GRPO step: roll out, score, compute advantages, update."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import TrainingArguments

from ..env import InputError, Question
from ..policy import SamplingConfig, Trajectory, roll_out
from ..policy.device import upload
from ..policy.packing import Pack
from ..policy.renderer import Example
from ..rewards import RewardConfig, eager_reward
from ..training.learner import Learner
from ..training.trainer import PackedTrainer, trainer_arguments
from .config import GrpoConfig
from .objective import clipped_loss, group_advantages, kl_estimate


@dataclass
class Batch:
    """One entry for each turn, in the first three fields."""

    examples: list[Example] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)
    sampler_logprobs: list[Sequence[float]] = field(default_factory=list)
    packs: list[Pack] = field(default_factory=list)
    old_logprobs: dict[Pack, torch.Tensor] = field(default_factory=dict)
    reference_logprobs: dict[Pack, torch.Tensor] = field(default_factory=dict)
    gaps: list[torch.Tensor] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(len(example.reply) for example in self.examples)


class GrpoTrainer(PackedTrainer):
    config: GrpoConfig  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(
        self,
        learner: Learner,
        questions: Sequence[Question],
        config: GrpoConfig,
        rewards: RewardConfig,
        eval_questions: Sequence[Question] = (),
    ) -> None:
        self.questions, self.rewards, self.batch = questions, rewards, Batch()
        super().__init__(
            learner,
            config,
            items=len(questions),
            items_per_step=config.questions_per_step,
            eval_questions=eval_questions,
            args=TrainingArguments(**trainer_arguments(config, learner)),
        )

    @property
    def steps_per_epoch(self) -> int:
        return self.batches_per_epoch * self.config.num_iterations

    def training_step(self, *_: Any, **__: Any) -> torch.Tensor:
        number, iteration = divmod(self.state.global_step, self.config.num_iterations)
        if iteration == 0:
            self.batch = self.score(self.roll_out(number))
            self.batch.packs = self.make_packs(self.batch.examples)
        loss = self.backward(self.batch.packs, self.batch.tokens, self.loss_sum)
        if iteration == 0:
            self.check_sampler()
        return loss

    def roll_out(self, number: int) -> list[list[Trajectory]]:
        """The episodes of each of this rank's questions."""
        questions, following = ([self.questions[i] for i in self.batch_indices(n)] for n in (number, number + 1))
        sampling = SamplingConfig(temperature=self.config.temperature, constrain=False, seed=self.config.seed)
        groups: dict[str, list[Trajectory]] = defaultdict(list)
        with self.learner.sampling() as policy:
            episodes, probe = self.config.num_generations, self.rewards.needs_probes
            for trajectory in roll_out(policy, questions, sampling, episodes=episodes, step=number, probe=probe):
                groups[trajectory.question.id].append(trajectory)
            policy.prepare(following)
        return [sorted(groups[question.id], key=lambda t: t.episode) for question in questions]

    def score(self, groups: list[list[Trajectory]]) -> Batch:
        """Give every turn its episode's advantage."""
        batch, max_turns = Batch(), self.learner.policy.env_config.max_turns
        for played in groups:
            group = [trajectory for trajectory in played if trajectory.error is None]
            self.tally("error_rate", len(played) - len(group), len(played))
            rewards = [eager_reward(trajectory, self.rewards, max_turns) for trajectory in group]
            advantages = group_advantages([reward.total for reward in rewards])
            for trajectory, reward, advantage in zip(group, rewards, advantages):
                figures = {f"reward/{name}": value for name, value in reward.terms.items()}
                figures |= {"reward": reward.total, "abs_advantage": abs(advantage), "accuracy": trajectory.correct}
                for name, value in (figures | {"turns": len(trajectory.turns), "frames": trajectory.frames}).items():
                    self.tally(name, value)
                for turn in trajectory.turns:
                    assert turn.completion.example is not None
                    self.tally("invalid_rate", not turn.valid)
                    self.tally("reply_tokens", turn.completion.reply_tokens)
                    batch.examples.append(turn.completion.example)
                    batch.advantages.append(advantage)
                    batch.sampler_logprobs.append(turn.completion.logprobs)
        return batch

    def loss_sum(self, pack: Pack, features: list[torch.Tensor]) -> torch.Tensor:
        """The loss of one pack, summed over its reply tokens."""
        batch, config, learner = self.batch, self.config, self.learner
        if learner.reference and pack not in batch.reference_logprobs:
            with torch.no_grad(), self.stopwatch("reference"):
                reference, _ = learner.reference.logprobs(pack, features, batch.examples, config.temperature)
            batch.reference_logprobs[pack] = reference
        with self.stopwatch("forward"):
            logprobs, entropy = learner.decoder.logprobs(pack, features, batch.examples, config.temperature)

        device, lengths = logprobs.device, [len(batch.examples[i].reply) for i in pack.paths]
        if pack not in batch.old_logprobs:  # The first update is on-policy, so the old policy needs no pass of its own.
            batch.old_logprobs[pack] = logprobs.detach()
            sampled = upload(np.concatenate([batch.sampler_logprobs[i] for i in pack.paths]), device, torch.float32)
            batch.gaps.append((logprobs.detach() - sampled).abs().sum())
        advantages = upload(np.repeat([batch.advantages[i] for i in pack.paths], lengths), device, torch.float32)
        losses, clipped = clipped_loss(logprobs, batch.old_logprobs[pack], advantages, config.epsilon)
        self.tally("entropy", entropy.sum(), len(losses))
        self.tally("clip_rate", clipped.sum(), len(losses))
        if learner.reference:
            kl = kl_estimate(logprobs, batch.reference_logprobs[pack])
            self.tally("kl", kl.sum(), len(losses))
            losses = losses + config.beta * kl
        return losses.sum()

    def check_sampler(self) -> None:
        """A wide gap means that the gradient is not that of the policy that acted."""
        own = float(sum(self.batch.gaps)), self.batch.tokens
        self.tally("sampler_gap", *own)
        gap, tokens = np.sum(gather_object([own]), 0)
        if gap > self.config.max_sampler_gap * tokens:
            raise InputError(
                f"sampler and trainer differ by {gap / tokens:.3g} in the mean log-probability of a token, above "
                f"max_sampler_gap ({self.config.max_sampler_gap}). Run `foveate check` on this model and device, and "
                "try --compile false"
            )
