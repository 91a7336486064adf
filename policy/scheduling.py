"""Drive many episodes at once. A local model answers a batch on the spot; a server answers each request in its time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from .episode import Episode
from .trajectory import Request, Result, Trajectory

Complete = Callable[[list[Request]], Sequence[Result | Future[Result]]]


def run_in_rounds(complete: Complete, episodes: Iterable[Episode], batch_size: int) -> Iterator[Trajectory]:
    """Hand over all new requests together, again and again. An episode goes on as soon as its own are answered, and
    one that ends makes room for another."""
    waiting = iter(episodes)
    asking: dict[Episode, list[Request]] = {}
    running: dict[Episode, list[Any]] = {}

    def resume(episode: Episode, results: Any) -> Iterator[Trajectory]:
        try:
            asking[episode] = episode.send(results)
        except StopIteration as end:
            yield end.value

    try:
        while True:
            while len(asking) + len(running) < batch_size and (episode := next(waiting, None)):
                yield from resume(episode, None)
            if asking:
                answers = iter(complete([request for requests in asking.values() for request in requests]))
                running |= {episode: [next(answers) for _ in requests] for episode, requests in asking.items()}
                asking.clear()
            if not running:
                return
            for episode in _answered(running):
                yield from resume(episode, [r.result() if isinstance(r, Future) else r for r in running.pop(episode)])
    finally:
        for future in (future for results in running.values() for future in _unfinished(results)):
            future.cancel()


def routed(models: Mapping[str, Complete]) -> Complete:
    """Send each request to the model that has its role."""

    def complete(requests: list[Request]) -> list[Result | Future[Result]]:
        results = {role: iter(model([r for r in requests if r.role == role])) for role, model in models.items()}
        return [next(results[request.role]) for request in requests]

    return complete


def _answered(running: dict[Episode, list[Any]]) -> list[Episode]:
    """Wait until some episodes have all their results."""
    while True:
        unfinished = {episode: _unfinished(results) for episode, results in running.items()}
        if ready := [episode for episode, futures in unfinished.items() if not futures]:
            return ready
        wait([future for futures in unfinished.values() for future in futures], return_when=FIRST_COMPLETED)


def _unfinished(results: list[Any]) -> list[Future[Result]]:
    return [result for result in results if isinstance(result, Future) and not result.done()]
