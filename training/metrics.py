"""Means that are taken over micro-batches, ranks and steps alike."""

import torch

from .ranks import gather


class Metrics:
    """Each metric is a total and a count. A total may stay on the GPU, so adding to it never waits."""

    def __init__(self) -> None:
        self._totals: dict[str, float | torch.Tensor] = {}
        self._counts: dict[str, float] = {}

    def add(self, name: str, total: float | torch.Tensor, count: float = 1) -> None:
        if isinstance(total, torch.Tensor):
            total = total.detach()
        self._totals[name] = self._totals.get(name, 0.0) + total
        self._counts[name] = self._counts.get(name, 0) + count

    def include(self, other: "Metrics") -> None:
        for name, total in other._totals.items():
            self.add(name, total, other._counts[name])

    def over_ranks(self) -> "Metrics":
        """The metrics of all ranks together. Every rank must call it."""
        own = [(name, float(total), self._counts[name]) for name, total in self._totals.items()]
        merged = Metrics()
        for part in gather(own):
            for name, total, count in part:
                merged.add(name, total, count)
        return merged

    def means(self) -> dict[str, float]:
        return {name: float(self._totals[name]) / count for name, count in self._counts.items() if count}
