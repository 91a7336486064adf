"""How sure a score is, and whether two scores differ.

Questions about one video tend to be right or wrong together, so they count as fewer independent ones.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist, fmean

from ..storage.records import Record

_Z = NormalDist().inv_cdf(0.975)
"""The number of standard deviations on each side of the mean that hold 95% of a normal distribution."""


def accuracy_interval(records: Sequence[Record]) -> tuple[float, float]:
    """Return the 95% interval of the share of these episodes that are right."""
    outcomes = [int(record["correct"]) for record in records]
    effect = design_effect(outcomes, videos_of(records))
    return wilson_interval(sum(outcomes) / effect, len(outcomes) / effect)


def paired_p(differences: Sequence[int], videos: Sequence[str]) -> float:
    """Return the p-value of two runs' difference. For each question that is 1 for a win, -1 for a loss, or else 0."""
    wins = differences.count(1)
    losses = differences.count(-1)
    effect = design_effect(differences, videos)
    # Rounding must not make the fewer questions look surer than all of them.
    return max(mcnemar_p(round(wins / effect), round(losses / effect)), mcnemar_p(wins, losses))


def design_effect(values: Sequence[int], videos: Sequence[str]) -> float:
    """Return how many of the questions are worth one independent question, which is at least 1.

    This is Kish's design effect: the variance of the mean with each video as a cluster, over that without clusters.
    """
    video_count = len(set(videos))
    if video_count in (1, len(values)) or len(set(values)) == 1:
        return 1.0
    mean = fmean(values)
    residual_of_video: dict[str, float] = defaultdict(float)
    for value, video in zip(values, videos, strict=True):
        residual_of_video[video] += value - mean
    clustered = sum(residual**2 for residual in residual_of_video.values()) * video_count / (video_count - 1)
    independent = sum((value - mean) ** 2 for value in values) * len(values) / (len(values) - 1)
    return max(clustered / independent, 1.0)


def videos_of(records: Sequence[Record]) -> list[str]:
    return [record["question"]["video_path"] for record in records]


def wilson_interval(right: float, total: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval of right / total.

    Unlike the normal approximation, it holds for scores near 0 and 1, and for few questions.
    """
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    half_width = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    # At either extreme the bound is exact, and rounding must not move it.
    low = 0.0 if right == 0 else centre - half_width
    high = 1.0 if right == total else centre + half_width
    return low, high


def mcnemar_p(wins: int, losses: int) -> float:
    """Return the p-value of McNemar's exact, two-sided test.

    It is the chance that fair coins would split the questions that only one run got right at least this unevenly.
    """
    differing = wins + losses
    outcomes_in_tail = 0
    ways = 1  # This is `math.comb(differing, k)`, which is far quicker to update than to compute for each k.
    for k in range(min(wins, losses) + 1):
        outcomes_in_tail += ways
        ways = ways * (differing - k) // (k + 1)
    return min(1.0, 2 * outcomes_in_tail / 2**differing)
