"""Moving data to the device, compiling for it, and timing it, all without making the host wait."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
import torch._dynamo.utils
import torch._functorch.config

USABLE_MEMORY = 0.96
"""The share of a GPU's memory that is planned for. The rest is left to fragmentation and libraries."""


def upload(array: np.ndarray | torch.Tensor, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Copy through pinned memory: a plain copy would wait for all queued work."""
    tensor = torch.as_tensor(array, dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def varying(tensor: torch.Tensor, *dims: int) -> torch.Tensor:
    """Tell the compiler which sizes change from call to call, so that one compilation serves them all."""
    for dim in dims:
        torch._dynamo.maybe_mark_dynamic(tensor, dim)
    return tensor


@cache
def maybe_compiled(function: Callable[..., Any], enabled: bool) -> Callable[..., Any]:
    """The compiler's settings hold only during a call, so the rest of the process keeps its own."""
    if not enabled:
        return function
    # Mixed-order reductions are chosen by the number of tokens, which would cost a recompilation at each threshold.
    compiled = torch.compile(function, fullgraph=True, options={"triton.mix_order_reduction": False})
    # Each use (update, reference, prefill, decode) of each model is one variant of the same layer function.
    many_variants = torch._dynamo.config.patch(recompile_limit=64)
    # Any budget below 1 recomputes norms and activations in the backward pass: a third less memory for 1% of time.
    less_memory = torch._functorch.config.patch(activation_memory_budget=0.99)
    return many_variants(less_memory(compiled))


def compile_seconds() -> float:
    """What this process has spent compiling. PyTorch keeps the results on disk, so a later run spends less."""
    return torch._dynamo.utils.calculate_time_spent()["total_wall_time"]


def free_bytes(device: torch.device, limit_gb: float | None) -> int:
    """GPU memory that this process can still allocate, less a margin for fragmentation and libraries."""
    total = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    if limit_gb is not None:
        total = min(total, limit_gb * 2**30)
    return int(USABLE_MEMORY * total) - torch.cuda.memory_allocated(device)


class Stopwatch:
    """Adds up seconds by phase. On a GPU it reads the device's own clock, so idle time counts and nothing waits."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._spans: list[tuple[str, Any, Any]] = []
        self._seconds: dict[str, float] = defaultdict(float)
        self._compiling_s = compile_seconds()

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = self._now()
        yield
        self._spans.append((phase, start, self._now()))
        if len(self._spans) > 4096:
            self._settle()

    def take(self) -> dict[str, float]:
        """Return the seconds since the last call. Those of `compile` are also part of the phases that compiled."""
        self._settle()
        seconds = self._seconds
        self._seconds = defaultdict(float)
        compiling_s = compile_seconds()
        if compiling_s > self._compiling_s:
            seconds["compile"] = compiling_s - self._compiling_s
        self._compiling_s = compiling_s
        return seconds

    def _settle(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()
        for phase, start, end in self._spans:
            self._seconds[phase] += start.elapsed_time(end) / 1000 if self._on_gpu else end - start
        self._spans.clear()

    def _now(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream())
        return event
