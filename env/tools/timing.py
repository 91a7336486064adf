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


def _first_from(time_s: float) -> int:
    tick = math.floor(time_s * TICKS_PER_S)
    return tick + (tick / TICKS_PER_S < time_s)
