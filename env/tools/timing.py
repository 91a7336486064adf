"""Where in time a tool's frames fall. Times are whole ticks, so a caption states its frame's time without rounding."""

import math
from collections.abc import Sequence

TICKS_PER_S = 100


def ticks(start_s: float, end_s: float) -> range:
    """Return the ticks from `start_s` up to, but not including, `end_s`."""
    return range(_first_tick_from(start_s), _first_tick_from(end_s))


def spaced(span: range, count: int) -> list[float]:
    """Cut a span of ticks into `count` equal parts, and return the middle of each, in seconds.

    The times are distinct if `count` is at most `len(span)`.
    """
    times_s = []
    for part in range(count):
        middle = (2 * part + 1) * len(span) // (2 * count)  # The middle lies (part + 1/2) / count of the way along.
        times_s.append(span[middle] / TICKS_PER_S)
    return times_s


def shares(wanted: Sequence[int], budget: int) -> list[int]:
    """Divide a budget in proportion to what is wanted, with at least 1 each and never more than is wanted."""
    given = [1] * len(wanted)
    remaining = min(budget, sum(wanted)) - len(wanted)
    for _ in range(remaining):
        # Webster's method of apportionment gives each unit to the share that is furthest behind.
        furthest_behind = min(range(len(wanted)), key=lambda index: (given[index] + 0.5) / wanted[index])
        given[furthest_behind] += 1
    return given


def _first_tick_from(time_s: float) -> int:
    """Return the first tick at or after a time. `math.ceil` would be one too late for 0.07, as 0.07 * 100 > 7."""
    tick = math.floor(time_s * TICKS_PER_S)
    if tick / TICKS_PER_S < time_s:
        tick += 1
    return tick
