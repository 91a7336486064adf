"""The GRPO step: roll out, score, compute advantages, update."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import TrainingArguments

from ..engine.device import upload
from ..engine.packing import Pack
from ..engine.sequences import Example
from ..env import Question
from ..errors import InputError
from ..evaluation import trajectory_record
from ..policy import SamplingConfig, Trajectory, roll_out
from ..rewards import Reward, RewardConfig, eager_reward
from ..training.faults import ServerWatch
from ..training.models import TrainingModels
from ..training.ranks import gather
from ..training.resumable import ResumableTrainer
from ..training.trainer import trainer_arguments
from .config import GrpoConfig
from .objective import clipped_loss, group_advantages, kl_estimate


@dataclass
class Batch:
    """All but `packs` and `gaps` have one entry for each turn."""

    examples: list[Example] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)
    sampler_logprobs: list[Sequence[float]] = field(default_factory=list)
    packs: list[Pack] = field(default_factory=list)
    old_logprobs: dict[int, torch.Tensor] = field(default_factory=dict)
    reference_logprobs: dict[int, torch.Tensor] = field(default_factory=dict)
    gaps: list[torch.Tensor] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(len(example.reply) for example in self.examples)


class GrpoTrainer(ResumableTrainer):
    config: GrpoConfig  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(
        self,
        models: TrainingModels,
        questions: Sequence[Question],
        config: GrpoConfig,
        rewards: RewardConfig,
        eval_questions: Sequence[Question] = (),
    ) -> None:
        self.questions, self.rewards, self.batch = questions, rewards, Batch()
        self.steps_per_batch, self.server_watch = config.num_iterations, ServerWatch(len(questions))
        super().__init__(
            models,
            config,
            videos=[question.video_path for question in questions],
            items_per_step=config.questions_per_step,
            eval_questions=eval_questions,
            args=TrainingArguments(**trainer_arguments(config, models)),
        )

    def training_step(self, *_: Any, **__: Any) -> torch.Tensor:
        number, iteration = divmod(self.state.global_step, self.config.num_iterations)
        if iteration == 0:
            groups = self.roll_out(number)
            self.check_servers(groups)
            self.show(groups)
            self.batch = self.score(groups)
            self.batch.packs = self.make_packs(self.batch.examples)
        loss = self.backward(self.batch.packs, self.batch.examples, self.loss_sum)
        if iteration == 0:
            self.check_sampler()
        return loss

    def roll_out(self, number: int) -> list[list[Trajectory]]:
        """The episodes of each of this rank's questions."""
        questions, following = ([self.questions[i] for i in self.batch_indices(n)] for n in (number, number + 1))
        sampling = SamplingConfig(temperature=self.config.temperature, constrain=False, seed=self.config.seed)
        groups: dict[str, list[Trajectory]] = defaultdict(list)
        with self.models.sampling() as policy:
            episodes, probe = self.config.num_generations, self.rewards.needs_probes
            for trajectory in roll_out(policy, questions, sampling, episodes=episodes, step=number, probe=probe):
                groups[trajectory.question.id].append(trajectory)
            policy.prefetch(following)
        return [sorted(groups[question.id], key=lambda t: t.episode) for question in questions]

    def score(self, groups: list[list[Trajectory]]) -> Batch:
        """Give every turn its episode's advantage."""
        batch = Batch()
        for group in groups:
            self.unreadable |= {t.question.video_path: t.error for t in group if t.error and not t.server_failed}
            self.tally("error_rate", sum(t.error is not None for t in group), len(group))
            for trajectory, reward, advantage in self.rate(group):
                figures = {f"reward/{name}": value for name, value in reward.terms.items()}
                figures |= {"reward": reward.total, "abs_advantage": abs(advantage), "accuracy": trajectory.correct}
                for name, value in (figures | {"turns": len(trajectory.turns), "frames": trajectory.frames}).items():
                    self.tally(name, value)
                self.tally("looked_inside", bool(trajectory.looked_inside), bool(trajectory.question.evidence))
                for turn in trajectory.turns:
                    assert turn.completion.example is not None
                    self.tally("invalid_rate", not turn.valid)
                    self.tally("reply_tokens", turn.completion.reply_tokens)
                    batch.examples.append(turn.completion.example)
                    batch.advantages.append(advantage)
                    batch.sampler_logprobs.append(turn.completion.logprobs)
        return batch

    def rate(self, played: list[Trajectory]) -> list[tuple[Trajectory, Reward, float]]:
        """A question's episodes, less those that ended in an error, each with its reward and its advantage."""
        group = [trajectory for trajectory in played if trajectory.error is None]
        rewards = [eager_reward(t, self.rewards, self.models.policy.env_config.max_turns) for t in group]
        return list(zip(group, rewards, group_advantages([reward.total for reward in rewards]).tolist()))

    def show(self, groups: list[list[Trajectory]]) -> None:
        """Keep one question's episodes now and then, and say so if a run cannot start to learn."""
        step = self.state.global_step
        if step == 0 and not any(turn.valid for group in groups for played in group for turn in played.turns):
            self.say("No reply follows the protocol, so nothing is rewarded. Teach the format with more SFT first.")
        if groups and -step % self.config.trajectory_steps < self.config.num_iterations:
            records = [
                trajectory_record(played)
                | {"episode": played.episode, "reward": reward.total, "reward_terms": reward.terms, "advantage": adv}
                for played, reward, adv in self.rate(groups[0])
            ]
            self.keep_episodes(records, step + 1)

    def loss_sum(self, pack: Pack, features: list[torch.Tensor]) -> torch.Tensor:
        """The loss of one pack, summed over its reply tokens."""
        batch, config, models = self.batch, self.config, self.models
        turns, lengths = list(pack.paths), [len(batch.examples[i].reply) for i in pack.paths]
        first_update = turns[0] not in batch.old_logprobs
        if models.reference and first_update:
            with torch.no_grad(), self.stopwatch("reference"):
                reference, _ = models.reference.logprobs(pack, features, batch.examples, config.temperature)
            batch.reference_logprobs.update(zip(turns, reference.split(lengths)))
        with self.stopwatch("forward"):
            logprobs, entropy = models.lm.logprobs(pack, features, batch.examples, config.temperature)

        device = logprobs.device
        if first_update:  # It is on-policy, so the old policy needs no pass of its own.
            batch.old_logprobs.update(zip(turns, logprobs.detach().split(lengths)))
            sampled = upload(np.concatenate([batch.sampler_logprobs[i] for i in turns]), device, torch.float32)
            batch.gaps.append((logprobs.detach() - sampled).abs().sum())
        advantages = upload(np.repeat([batch.advantages[i] for i in turns], lengths), device, torch.float32)
        old_logprobs = torch.cat([batch.old_logprobs[i] for i in turns])
        losses, clipped = clipped_loss(logprobs, old_logprobs, advantages, config.epsilon)
        self.tally("entropy", entropy.sum(), len(losses))
        self.tally("clip_rate", clipped.sum(), len(losses))
        if models.reference:
            kl = kl_estimate(logprobs, torch.cat([batch.reference_logprobs[i] for i in turns]))
            self.tally("kl", kl.sum(), len(losses))
            losses = losses + config.beta * kl
        return losses.sum()

    def check_servers(self, groups: list[list[Trajectory]]) -> None:
        """Name the questions on which the observer's or the judge's server failed. If most do, the run ends."""
        config = self.models.policy.config
        if not (config.observer_base_url or config.judge_base_url):
            return
        own = {group[0].question.id: next((t.error for t in group if t.server_failed), None) for group in groups}
        outcomes = {name: error for part in gather(own) for name, error in part.items()}
        for name, error in self.server_watch.note(outcomes).items():
            self.say(f"Skipping episodes of question {name}, as a server failed: {error}")

    def check_sampler(self) -> None:
        """A wide gap means that the gradient is not that of the policy that acted."""
        own = float(sum(self.batch.gaps)), self.batch.tokens
        self.tally("sampler_gap", *own)
        gap, tokens = np.sum(gather(own), 0)
        if gap > (self.config.max_sampler_gap or 0.05) * tokens:
            raise InputError(
                f"sampler and trainer differ by {gap / tokens:.3g} in the mean log-probability of a token, above "
                f"max_sampler_gap ({self.config.max_sampler_gap}). Run `foveate check` on this model and device, and "
                "try --compile false"
            )
