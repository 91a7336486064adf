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
from ..training.faults import Fault
from ..training.metrics import Metrics
from ..training.models import TrainingModels
from ..training.ranks import gather_dicts, print_on_rank0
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
    """Each turn is an example: a prompt and the reply that was sampled. These fields are indexed like `examples`."""

    advantages: list[float] = field(default_factory=list)
    """Every turn has the advantage of its episode."""
    sampler_logprobs: list[Sequence[float]] = field(default_factory=list)
    """What the sampler reported for each reply token. They only measure `sampler_gap`, and are not in the loss."""
    old_logprobs: dict[int, torch.Tensor] = field(default_factory=dict)
    """The denominator of the ratio. The batch's first update computes them, and later updates use them again."""
    reference_logprobs: dict[int, torch.Tensor] = field(default_factory=dict)
    """The reference model's, for the KL term. These too are computed in the first update."""

    def add(self, episode: ScoredEpisode) -> None:
        for turn in episode.trajectory.turns:
            assert turn.completion.example is not None
            self.examples.append(turn.completion.example)
            self.advantages.append(episode.advantage)
            self.sampler_logprobs.append(turn.completion.logprobs)


class Grpo:
    """A `Stage` whose items are questions. The loop calls `make_batch`, `loss` for each micro-batch, then `check`."""

    def __init__(
        self, models: TrainingModels, questions: Sequence[Question], config: GrpoConfig, rewards: RewardConfig
    ) -> None:
        self.models = models
        self.questions = questions
        self.config = config
        self.rewards = rewards
        self.items_per_batch = config.questions_per_step
        self.updates_per_batch = config.num_iterations
        self._writes_summaries = bool(VideoEnv(questions, models.policy.env_config).memory.form)
        self._collapse_watch = CollapseWatch(models.policy.env_config)

    def make_batch(self, number: int, items: Sequence[int], next_items: Sequence[int]) -> GrpoBatch:
        """Sample and score a group of episodes for each question. `items` are indices into `questions`."""
        groups = self.sample(number, items)
        self.models.policy.prefetch([self.questions[item] for item in next_items])

        batch = GrpoBatch()
        scored = []
        for item, group in zip(items, groups):
            episodes, fault = self.score(group)
            scored.append(episodes)
            if fault:
                batch.faults[item] = fault
            for episode in episodes:
                batch.add(episode)
        batch.metrics = self._measure(groups, scored)
        if scored and self._logs_episodes(number):
            first_group = scored[0]
            batch.episodes = [episode.record() for episode in first_group]
        return batch

    def sample(self, number: int, items: Sequence[int]) -> list[Group]:
        """The episodes of batch `number`, for each of this rank's questions."""
        config = self.config
        questions = [self.questions[item] for item in items]
        sampling = SamplingConfig(temperature=config.temperature, constrain=config.constrain, seed=config.seed)
        groups: dict[str, Group] = defaultdict(list)
        with self.models.sampling() as policy:
            trajectories = roll_out(
                policy,
                questions,
                sampling,
                episodes=config.num_generations,
                step=number,  # `step` is part of each reply's seed, so a question that comes again gets new episodes.
                probe=self.rewards.needs_probes,
            )
            for trajectory in trajectories:
                groups[trajectory.question.id].append(trajectory)
        return [sorted(groups[question.id], key=lambda trajectory: trajectory.episode) for question in questions]

    def score(self, group: Group) -> tuple[list[ScoredEpisode], Fault | None]:
        """The reward and the advantage of each episode that did not end in an error, and the first such error."""
        finished = [trajectory for trajectory in group if trajectory.error is None]
        max_turns = self.models.policy.env_config.max_turns
        try:
            rewards = [eager_reward(trajectory, self.rewards, max_turns) for trajectory in finished]
        except InputError as error:  # A user's own reward has failed on this question.
            return [], Fault.of(group[0].question, error)
        advantages = group_advantages([reward.total for reward in rewards], self.config.scale_rewards)
        episodes = [
            ScoredEpisode(trajectory, reward, advantage)
            for trajectory, reward, advantage in zip(finished, rewards, advantages.tolist())
        ]
        return episodes, _first_fault(group)

    def loss(
        self, batch: GrpoBatch, pack: Pack, features: list[torch.Tensor], first_update: bool, metrics: Metrics
    ) -> torch.Tensor:
        """The clipped loss plus the KL term, summed over the reply tokens of one micro-batch.

        `pack` holds some of the batch's turns, and `features` their frames. Every tensor below has one value for each
        reply token of those turns, end to end.
        """
        config = self.config
        models = self.models
        turns = pack.indices
        lengths = [len(batch.examples[turn].reply) for turn in turns]
        token_count = sum(lengths)

        if models.reference and first_update:
            with torch.no_grad(), models.policy.stopwatch("reference"):
                reference_logprobs, _ = models.reference.logprobs(pack, features, batch.examples, config.temperature)
            batch.reference_logprobs.update(zip(turns, reference_logprobs.split(lengths)))

        # `models.lm` is the model that is being trained, so this is the pass that has gradients.
        with models.policy.stopwatch("forward"):
            logprobs, entropy = models.lm.logprobs(pack, features, batch.examples, config.temperature)
        metrics.add("entropy", entropy.sum(), token_count)

        if first_update:
            # The weights have not changed since they sampled the batch, so the old policy needs no pass of its own.
            batch.old_logprobs.update(zip(turns, logprobs.detach().split(lengths)))
            sampler_logprobs = np.concatenate([batch.sampler_logprobs[turn] for turn in turns])
            gaps = logprobs.detach() - upload(sampler_logprobs, logprobs.device, torch.float32)
            metrics.add("sampler_gap", gaps.abs().sum(), token_count)

        turn_advantages = [batch.advantages[turn] for turn in turns]
        advantages = upload(np.repeat(turn_advantages, lengths), logprobs.device, torch.float32)
        old_logprobs = torch.cat([batch.old_logprobs[turn] for turn in turns])
        losses, is_clipped = clipped_loss(logprobs, old_logprobs, advantages, config.epsilon)
        metrics.add("clip_rate", is_clipped.sum(), token_count)

        if models.reference:
            reference_logprobs = torch.cat([batch.reference_logprobs[turn] for turn in turns])
            kl = kl_estimate(logprobs, reference_logprobs)
            metrics.add("kl", kl.sum(), token_count)
            losses = losses + config.beta * kl
        return losses.sum()

    def check(self, step: int, means: Mapping[str, float]) -> None:
        """Stop if the sampler and the trainer disagree, and warn of a policy that is not learning the method."""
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
            variety = summary_variety(gather_dicts(own))
            if variety is not None:
                metrics.add("summary_variety", variety)
        return metrics

    def _logs_episodes(self, number: int) -> bool:
        """Whether batch `number` holds an update whose index is a multiple of `trajectory_steps`."""
        updates = range(number * self.updates_per_batch, (number + 1) * self.updates_per_batch)
        return any(update % self.config.trajectory_steps == 0 for update in updates)


def _first_fault(group: Group) -> Fault | None:
    for trajectory in group:
        if trajectory.error:
            kind = "server" if trajectory.server_failed else "video" if trajectory.video_failed else "row"
            return Fault(kind, trajectory.question.id, trajectory.question.video_path, trajectory.error)
    return None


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
