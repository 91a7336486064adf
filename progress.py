"""Progress of long work, on the first rank's standard error. Work that is done within two seconds shows none."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

from .process import rank_and_ranks

Item = TypeVar("Item")

_QUIET_S = 2


def progress(items: Iterable[Item], doing: str, unit: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and count them on a bar."""
    with _bar(iterable=items, desc=doing, unit=unit, total=total) as bar, ticking(bar):
        yield from bar


@contextmanager
def working(doing: str) -> Iterator[None]:
    """Show the time that has passed, for work with nothing to count."""
    with _bar(desc=doing, bar_format="{desc}: {elapsed}", leave=False) as bar, ticking(bar):
        yield


@contextmanager
def ticking(bar: "tqdm[Any]") -> Iterator[None]:
    """Keep a bar's clock moving while one of its items takes long."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(_QUIET_S):
            bar.delay = 0  # A bar that has been drawn must also be ended.
            bar.refresh()

    thread = threading.Thread(target=tick, name="foveate-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        if thread is not threading.current_thread():  # The garbage collector may close a generator on any thread.
            thread.join()


def _bar(**options: Any) -> "tqdm[Any]":
    rank, _ranks = rank_and_ranks()
    return tqdm(delay=_QUIET_S, mininterval=1, disable=rank > 0, **options)
