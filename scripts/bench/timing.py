"""Clocks for both sides."""

import resource
import statistics
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import psutil
import torch
from transformers import TrainerCallback

from ...engine.device import compile_seconds


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class StepClock(TrainerCallback):
    """Wall time from the end of one step to the end of the next, so that loading data counts too.

    Our loop's caller ticks it. TRL's trainers take it as a callback.
    """

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.compilations: list[int] = []
        self.host_gb: list[float] = []

    def tick(self) -> None:
        """Call it before the first step, and after each."""
        self.ends.append(now())
        self.compilations.append(compilations())
        self.host_gb.append(psutil.Process().memory_info().rss / 2**30)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.tick()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.tick()

    @property
    def seconds(self) -> list[float]:
        return [after - before for before, after in pairwise(self.ends)]


def compilations() -> int:
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def figures(seconds: Sequence[float]) -> dict[str, Any]:
    """The first time is the warm-up's."""
    result = {"seconds": statistics.median(seconds[1:]), "each": list(seconds[1:]), "warm_up_seconds": seconds[0]}
    result["compile_seconds"] = compile_seconds()
    result["host_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if torch.cuda.is_initialized():
        result["gpu_gb"] = torch.cuda.max_memory_reserved() / 2**30
    return result
