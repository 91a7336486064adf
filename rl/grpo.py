"""GRPO as a stage of the training loop: sample episodes, score them, and give each token its loss."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ..engine.device import upload
from ..engine.packing import Pack
from ..env import Question, VideoEnv
from ..errors import InputError
from ..evaluation import trajectory_record
from ..policy import SamplingConfig, Trajectory, roll_out
from ..rewards import Reward, RewardConfig, eager_reward
from ..storage.records import Record
from ..training.faults import ServerWatch
from ..training.metrics import Metrics
from ..training.models import TrainingModels
from ..training.ranks import gather, print_on_rank0
from ..training.stage import Batch
from .advantages import group_advantages
from .collapse import CollapseWatch, first_summaries, looks, summary_variety
from .config import GrpoConfig
from .loss import clipped_loss, kl_estimate

Group = list[Trajectory]
"""The episodes of one question."""

_MAX_SAMPLER_GAP = {torch.float32: 1e-3, torch.bfloat16: 0.05}


@dataclass(frozen=True)
class ScoredEpisode:
    trajectory: Trajectory
    reward: Reward
    advantage: float

    def record(self) -> Record:
        return trajectory_record(self.trajectory) | {
            "episode": self.trajectory.episode,
            "reward": self.reward.total,
            "reward_terms": self.reward.terms,
            "advantage": self.advantage,
        }


@dataclass(kw_only=True)
class GrpoBatch(Batch):
    """Each turn is an example. These fields are indexed like `examples`."""

    advantages: list[float] = field(default_factory=list)
    sampler_logprobs: list[Sequence[float]] = field(default_factory=list)
    old_logprobs: dict[int, torch.Tensor] = field(default_factory=dict)
    reference_logprobs: dict[int, torch.Tensor] = field(default_factory=dict)
    """The batch's first update computes these two, and any further ones use them again."""


class Grpo:
    def __init__(
        self, models: TrainingModels, questions: Sequence[Question], config: GrpoConfig, rewards: RewardConfig
    ) -> None:
        self.models = models
        self.questions = questions
        self.config = config
        self.rewards = rewards
        self.videos = [question.video_path for question in questions]
        self.items_per_batch = config.questions_per_step
        self.updates_per_batch = config.num_iterations
        self._writes_summaries = bool(VideoEnv(questions, models.policy.env_config).memory.form)
        self._server_watch = ServerWatch(len(questions))
        self._collapse_watch = CollapseWatch(models.policy.env_config)

    def make_batch(self, number: int, items: Sequence[int], next_items: Sequence[int]) -> GrpoBatch:
        groups = self.sample(number, items)
        self.models.policy.prefetch([self.questions[item] for item in next_items])
        self._check_servers(groups)
        scored = [self.score(group) for group in groups]

        batch = GrpoBatch(unreadable=_unreadable(groups), metrics=self._measure(groups, scored))
        for group in scored:
            for episode in group:
                for turn in episode.trajectory.turns:
                    assert turn.completion.example is not None
                    batch.examples.append(turn.completion.example)
                    batch.advantages.append(episode.advantage)
                    batch.sampler_logprobs.append(turn.completion.logprobs)
        if scored and self._keeps_episodes(number):
            batch.episodes = [episode.record() for episode in scored[0]]
        return batch

    def sample(self, number: int, items: Sequence[int]) -> list[Group]:
        """The episodes of batch `number`, for each of this rank's questions."""
        config = self.config
        questions = [self.questions[item] for item in items]
        sampling = SamplingConfig(temperature=config.temperature, constrain=config.constrain, seed=config.seed)
        groups: dict[str, Group] = defaultdict(list)
        with self.models.sampling() as policy:
            for trajectory in roll_out(
                policy,
                questions,
                sampling,
                episodes=config.num_generations,
                step=number,
                probe=self.rewards.needs_probes,
            ):
                groups[trajectory.question.id].append(trajectory)
        return [sorted(groups[question.id], key=lambda trajectory: trajectory.episode) for question in questions]

    def score(self, group: Group) -> list[ScoredEpisode]:
        """The reward and the advantage of each episode that did not end in an error."""
        finished = [trajectory for trajectory in group if trajectory.error is None]
        max_turns = self.models.policy.env_config.max_turns
        rewards = [eager_reward(trajectory, self.rewards, max_turns) for trajectory in finished]
        advantages = group_advantages([reward.total for reward in rewards], self.config.scale_rewards)
        return [ScoredEpisode(*parts) for parts in zip(finished, rewards, advantages.tolist())]

    def loss(
        self, batch: GrpoBatch, pack: Pack, features: list[torch.Tensor], first_update: bool, metrics: Metrics
    ) -> torch.Tensor:
        config = self.config
        models = self.models
        turns = list(pack.paths)
        lengths = [len(batch.examples[turn].reply) for turn in turns]
        tokens = sum(lengths)

        if models.reference and first_update:
            with torch.no_grad(), models.policy.stopwatch("reference"):
                reference, _ = models.reference.logprobs(pack, features, batch.examples, config.temperature)
            batch.reference_logprobs.update(zip(turns, reference.split(lengths)))
        with models.policy.stopwatch("forward"):
            logprobs, entropy = models.lm.logprobs(pack, features, batch.examples, config.temperature)
        metrics.add("entropy", entropy.sum(), tokens)

        if first_update:  # These weights sampled the batch, so the old policy needs no pass of its own.
            batch.old_logprobs.update(zip(turns, logprobs.detach().split(lengths)))
            sampled = np.concatenate([batch.sampler_logprobs[turn] for turn in turns])
            gaps = logprobs.detach() - upload(sampled, logprobs.device, torch.float32)
            metrics.add("sampler_gap", gaps.abs().sum(), tokens)

        advantages = np.repeat([batch.advantages[turn] for turn in turns], lengths)
        old_logprobs = torch.cat([batch.old_logprobs[turn] for turn in turns])
        losses, is_clipped = clipped_loss(
            logprobs, old_logprobs, upload(advantages, logprobs.device, torch.float32), config.epsilon
        )
        metrics.add("clip_rate", is_clipped.sum(), tokens)
        if models.reference:
            kl = kl_estimate(logprobs, torch.cat([batch.reference_logprobs[turn] for turn in turns]))
            metrics.add("kl", kl.sum(), tokens)
            losses = losses + config.beta * kl
        return losses.sum()

    def check(self, step: int, means: Mapping[str, float]) -> None:
        # A wide gap means that the gradient is not that of the policy that acted.
        max_gap = self.config.max_sampler_gap or _MAX_SAMPLER_GAP[self.models.lm.dtype]
        if means.get("sampler_gap", 0) > max_gap:
            raise InputError(
                f"sampler and trainer differ by {means['sampler_gap']:.3g} in the mean log-probability of a token, "
                f"above max_sampler_gap ({max_gap}). Run `foveate check` on this model and device, and try "
                "--compile false"
            )
        if step == 1 and means.get("invalid_rate") == 1:
            other_remedy = "raise max_new_tokens" if self.config.constrain else "set constrain to true"
            print_on_rank0(
                "No reply follows the protocol, so nothing is rewarded. "
                f"Teach the format with more SFT first, or {other_remedy}."
            )
        for warning in self._collapse_watch.note(means):
            print_on_rank0(warning)

    def _measure(self, groups: Sequence[Group], scored: Sequence[Sequence[ScoredEpisode]]) -> Metrics:
        metrics = Metrics()
        for group, episodes in zip(groups, scored):
            metrics.add("error_rate", len(group) - len(episodes), len(group))
            for episode in episodes:
                _measure_episode(episode, metrics)
        if self._writes_summaries:
            own = {group[0].question.id: first_summaries(group) for group in groups}
            variety = summary_variety({name: texts for part in gather(own) for name, texts in part.items()})
            if variety is not None:
                metrics.add("summary_variety", variety)
        return metrics

    def _keeps_episodes(self, number: int) -> bool:
        """Whether batch `number` holds an update whose index is a multiple of `trajectory_steps`."""
        updates = range(number * self.updates_per_batch, (number + 1) * self.updates_per_batch)
        return any(update % self.config.trajectory_steps == 0 for update in updates)

    def _check_servers(self, groups: Sequence[Group]) -> None:
        """Name the questions on which the observer's or the judge's server failed. If most do, the run ends."""
        config = self.models.policy.config
        if not (config.observer_base_url or config.judge_base_url):
            return
        own = {group[0].question.id: next((t.error for t in group if t.server_failed), None) for group in groups}
        outcomes = {name: error for part in gather(own) for name, error in part.items()}
        for name, error in self._server_watch.note(outcomes).items():
            print_on_rank0(f"Skipping episodes of question {name}, as a server failed: {error}")


def _unreadable(groups: Sequence[Group]) -> dict[str, str]:
    return {t.question.video_path: t.error for group in groups for t in group if t.error and not t.server_failed}


def _measure_episode(episode: ScoredEpisode, metrics: Metrics) -> None:
    trajectory = episode.trajectory
    metrics.add("reward", episode.reward.total)
    for name, value in episode.reward.terms.items():
        metrics.add(f"reward/{name}", value)
    metrics.add("abs_advantage", abs(episode.advantage))
    metrics.add("accuracy", trajectory.correct)
    metrics.add("turns", len(trajectory.turns))
    metrics.add("frames", trajectory.frames)
    metrics.add("look_rate", bool(looks(trajectory)))
    if trajectory.looked_inside is not None:
        metrics.add("looked_inside", trajectory.looked_inside)
    for turn in trajectory.turns:
        metrics.add("invalid_rate", not turn.valid)
        metrics.add("reply_tokens", turn.completion.reply_tokens)
