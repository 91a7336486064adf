"""How sure a score is, and whether two scores differ."""

import math
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval of right / total. Unlike the normal one, it holds near 0 and 1 and for few."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return 0.0 if right == 0 else centre - half, 1.0 if right == total else centre + half


def mcnemar_p(wins: int, losses: int) -> float:
    """McNemar's exact, two-sided test: the chance of so uneven a split of the questions that only one run got right."""
    differing, ways, tail = wins + losses, 1, 0
    for k in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (differing - k) // (k + 1)
    return min(1.0, 2 * tail / 2**differing)
