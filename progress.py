"""The progress bar of all long work."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from .process import rank_and_ranks

Item = TypeVar("Item")

_QUIET_S = 2
"""Work that is done sooner shows no bar."""


def progress(items: Iterable[Item], doing: str, unit: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a bar on the first rank's standard error."""
    rank, _ranks = rank_and_ranks()
    with tqdm(items, desc=doing, unit=unit, total=total, delay=_QUIET_S, mininterval=1, disable=rank > 0) as bar:
        yield from bar
