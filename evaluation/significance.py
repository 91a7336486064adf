"""How sure a score is, and whether two scores differ."""

import math
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)
"""The number of standard deviations on each side of the mean that hold 95% of a normal distribution."""


def wilson_interval(right: int, total: int) -> tuple[float, float]:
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
