"""What GRPO logs of the episodes that it has sampled."""

from collections.abc import Sequence
from statistics import fmean

from ..evaluation import trajectory_record
from ..policy import Trajectory
from ..storage.records import Record
from ..training.metrics import Metrics
from ..training.ranks import gather_dicts
from .advantages import ScoredEpisode
from .collapse import first_summaries, looks, summary_variety


def episode_record(episode: ScoredEpisode, advantages: Sequence[float]) -> Record:
    """`advantages` are those of its turns."""
    return trajectory_record(episode.trajectory) | {
        "episode": episode.trajectory.episode,
        "reward": episode.reward.total,
        "reward_terms": episode.reward.terms,
        "advantage": advantages[0],
        "turn_advantages": list(advantages),
    }


def measure_episodes(group: Sequence[ScoredEpisode], advantages: Sequence[Sequence[float]], metrics: Metrics) -> None:
    for episode, turn_advantages in zip(group, advantages):
        trajectory = episode.trajectory
        metrics.add("reward", episode.reward.total)
        for name, value in episode.reward.terms.items():
            metrics.add(f"reward/{name}", value)
        metrics.add("abs_advantage", fmean(map(abs, turn_advantages)))
        metrics.add("accuracy", trajectory.correct)
        metrics.add("turns", len(trajectory.turns))
        metrics.add("frames", trajectory.frames)
        metrics.add("look_rate", bool(looks(trajectory)))
        if trajectory.looked_inside is not None:
            metrics.add("looked_inside", trajectory.looked_inside)
        for turn in trajectory.turns:
            metrics.add("invalid_rate", not turn.valid)
            metrics.add("reply_tokens", turn.completion.reply_tokens)


def measure_summaries(groups: Sequence[Sequence[Trajectory]], metrics: Metrics) -> None:
    """Compare the summaries of all ranks' questions. Every rank must call it."""
    own = {group[0].question.id: first_summaries(group) for group in groups}
    variety = summary_variety(gather_dicts(own))
    if variety is not None:
        metrics.add("summary_variety", variety)
