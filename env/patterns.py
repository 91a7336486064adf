"""Regular expressions for the numbers that a reply may hold."""

import math
from collections.abc import Sequence


def numbers_pattern(count: int, without: Sequence[int] = ()) -> str:
    """Return a regular expression for the whole numbers below `count`, except those in the sorted `without`."""
    alternatives = []
    start = 0
    for stop in [*without, count]:
        alternatives += _range_alternatives(start, stop)
        start = stop + 1
    return "|".join(alternatives)


def seconds_pattern(duration_s: float) -> str:
    """Return a regular expression for the times in a video, in seconds with up to two decimals."""
    whole_seconds = numbers_pattern(math.ceil(duration_s) + 1)
    return f"({whole_seconds})(\\.[0-9]{{1,2}})?"


def _range_alternatives(start: int, stop: int) -> list[str]:
    """Cover `range(start, stop)` with aligned blocks of 1, 10, 100, … numbers: 120 to 129 is `12[0-9]`."""
    alternatives = []
    while start < stop:
        free_digits = 0
        while _block_fits(start, 10 ** (free_digits + 1), stop):
            free_digits += 1
        block_size = 10**free_digits
        alternatives.append(str(start // block_size) + "[0-9]" * free_digits)
        start += block_size
    return alternatives


def _block_fits(start: int, size: int, stop: int) -> bool:
    # A block that started at 0 would match numbers with a leading zero.
    return start != 0 and start % size == 0 and start + size <= stop
