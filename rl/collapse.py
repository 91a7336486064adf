"""Two ways in which a policy gives up the method: it stops looking, or it always writes the same summary."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

from ..env import EnvConfig
from ..policy import Trajectory, Turn

_COLLAPSED_BELOW = 0.02
_BATCHES = 5
"""A metric has collapsed once it has been that low in this many batches in a row."""
_WORD = re.compile(r"[^\W\d]+")
_WARNINGS = {
    "look_rate": (
        "The policy has stopped looking: look_rate has been near 0 for {batches} batches. If the questions need more "
        "than the first frames, lower stop_beta, leave scale_rewards at none, or start from SFT on dialogues that look."
    ),
    "summary_variety": (
        "The policy writes the same summary for every question: summary_variety has been near 0 for {batches} batches, "
        "so it remembers nothing between turns. Start from SFT on dialogues that a model wrote from the frames "
        "(`foveate distill`), or raise summary_weight."
    ),
}


def looks(trajectory: Trajectory) -> list[Turn]:
    """The turns that made a valid call."""
    return [turn for turn in trajectory.turns if turn.valid and turn.outcome != "answer"]


def first_summaries(group: Sequence[Trajectory]) -> list[str]:
    """The first summary of each episode that wrote one."""
    return [looks(trajectory)[0].memory for trajectory in group if looks(trajectory)]


def summary_variety(summaries: Mapping[str, Sequence[str]]) -> float | None:
    """The share of their words that two summaries of different questions do not have in common, on average.

    `summaries` are by question. Numbers are not words, since a stock summary may list the frames seen. The result is
    None unless two questions have a summary.
    """
    groups = [summaries[question] for question in sorted(summaries) if summaries[question]]
    # Comparing each question with the next one alone keeps the cost linear.
    distances = [_distance(one, other) for group, following in pairwise(groups) for one, other in zip(group, following)]
    return fmean(distances) if distances else None


def _distance(one: str, other: str) -> float:
    words = set(_WORD.findall(one.casefold()))
    other_words = set(_WORD.findall(other.casefold()))
    return len(words ^ other_words) / max(len(words | other_words), 1)


class CollapseWatch:
    """Gives each warning once. An agent that cannot look gets none."""

    def __init__(self, env: EnvConfig) -> None:
        can_look = bool(env.tools) and env.max_turns > 1
        self._watched = list(_WARNINGS) if can_look else []
        self._low_batches: Counter[str] = Counter()

    def note(self, means: Mapping[str, float]) -> list[str]:
        """Take a step's metrics, and return the warnings that are due. A metric that is missing changes nothing."""
        warnings = []
        for name in [name for name in self._watched if name in means]:
            if means[name] < _COLLAPSED_BELOW:
                self._low_batches[name] += 1
            else:
                self._low_batches[name] = 0
            if self._low_batches[name] == _BATCHES:
                self._watched.remove(name)
                warnings.append(_WARNINGS[name].format(batches=_BATCHES))
        return warnings
