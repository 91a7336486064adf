"""Regular expressions for the numbers that a reply may hold."""

import math
from collections.abc import Sequence


def numbers_pattern(count: int, without: Sequence[int] = ()) -> str:
    """A regular expression for the numbers below `count` but those `without`, by aligned blocks of 10^k."""
    blocks = []
    for before, stop in zip([-1, *without], [*without, count]):
        start = before + 1
        while start < stop:
            free = 0
            while start and start % 10 ** (free + 1) == 0 and start + 10 ** (free + 1) <= stop:
                free += 1
            blocks.append(str(start // 10**free) + "[0-9]" * free)
            start += 10**free
    return "|".join(blocks)


def seconds_pattern(duration_s: float) -> str:
    """A regular expression for the times in a video, to a tick."""
    return f"({numbers_pattern(math.ceil(duration_s) + 1)})(\\.[0-9]{{1,2}})?"
