"""How much better each episode did than the others of its question. `ADVANTAGES` holds the ways to tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..errors import InputError
from ..policy import Trajectory
from ..rewards import Reward
from ..rewards.values import is_finite_number, is_one_for_each_turn

ScaleRewards = Literal["none", "group", "batch"]


@dataclass(frozen=True)
class ScoredEpisode:
    trajectory: Trajectory
    reward: Reward


def group_advantages(group: Sequence[ScoredEpisode]) -> list[float]:
    """Each return less the group's mean. An episode counts once, however many turns it has."""
    returns = np.array([episode.reward.total for episode in group])
    if np.ptp(returns) == 0:  # The mean of equal numbers may differ from them by rounding.
        return [0.0] * len(group)
    return (returns - returns.mean()).tolist()


ADVANTAGES: dict[str, Callable[[Sequence[ScoredEpisode]], Sequence[float | Sequence[float]]]] = {
    "group_mean": group_advantages,
}
"""What `advantage_func` names. Each takes a question's episodes, and gives each a number, or one for each turn."""


def turn_advantages(
    group: Sequence[ScoredEpisode], advantage_func: str, scale_rewards: ScaleRewards, batch_returns: Sequence[float]
) -> list[list[float]]:
    """The advantage of each turn of each episode. `batch_returns` are those of all questions, on all ranks."""
    if not group:
        return []
    group_returns = [episode.reward.total for episode in group]
    compared_returns = {"none": [], "group": group_returns, "batch": batch_returns}
    deviation = _deviation(compared_returns[scale_rewards])
    return [[advantage / deviation for advantage in turns] for turns in _call(advantage_func, group)]


def _deviation(returns: Sequence[float]) -> float:
    """TRL's divisor, or 1 if the returns do not differ.

    Where all episodes are right, dividing by it turns the small price of a turn into a penalty as large as that of a
    wrong answer.
    """
    if len(set(returns)) < 2:
        return 1.0
    return float(np.std(returns, ddof=1)) + 1e-4


def _call(name: str, group: Sequence[ScoredEpisode]) -> list[list[float]]:
    """Call the function of that name, which may be a user's, and give each turn its value."""
    values = ADVANTAGES[name](group)
    mistake = InputError(
        f"advantage_func {name} must return an entry for each of the {len(group)} episodes of question "
        f"{group[0].trajectory.question.id}: a finite number, or a list with one for each turn"
    )
    if not isinstance(values, Sequence | np.ndarray) or len(values) != len(group):
        raise mistake
    advantages = []
    for episode, value in zip(group, values):
        if is_finite_number(value):
            advantages.append([float(value)] * len(episode.trajectory.turns))
        elif is_one_for_each_turn(value, episode.trajectory):
            advantages.append([float(each) for each in value])
        else:
            raise mistake
    return advantages
