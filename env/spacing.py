"""Where in time a tool's frames fall. Times are whole ticks, so a caption states its frame's time without rounding."""

import math
from collections.abc import Sequence

TICKS_PER_S = 100


def ticks(start_s: float, end_s: float) -> range:
    """The ticks from `start_s` up to, but without, `end_s`."""
    return range(_first_from(start_s), _first_from(end_s))


def spaced(span: range, count: int) -> list[float]:
    """The middles of `count` equal stretches, in seconds. They are distinct if `count` is at most `len(span)`."""
    return [span[(2 * i + 1) * len(span) // (2 * count)] / TICKS_PER_S for i in range(count)]


def shares(wanted: Sequence[int], budget: int) -> list[int]:
    """Divide a budget in proportion to what is wanted, with at least 1 each and never more than is wanted."""
    given = [1] * len(wanted)
    for _ in range(min(budget, sum(wanted)) - len(wanted)):
        given[min(range(len(wanted)), key=lambda i: (given[i] + 0.5) / wanted[i])] += 1
    return given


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


def _first_from(time_s: float) -> int:
    tick = math.floor(time_s * TICKS_PER_S)
    return tick + (tick / TICKS_PER_S < time_s)
