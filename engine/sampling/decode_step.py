"""One decoding step for many sequences, replayed from a CUDA graph on a GPU."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..attention import plan_lookup
from ..device import upload, varying
from ..language_model import PackedLM
from ..projections import LayerProjections


class Capacity(NamedTuple):
    slots: int
    """Tokens in the cache."""
    rows: int
    """Sequences."""
    width: int
    """Tokens in the longest sequence."""

    def grown_to(self, needed: "Capacity") -> "Capacity":
        """This capacity, with each size that is too small raised to an eighth above what is needed."""
        return Capacity(*(have if need <= have else need + need // 8 + 1 for need, have in zip(needed, self)))


class DecodeStep:
    """Owns the cache and the buffers that graphs read. Graphs hold addresses, so they live no longer than these do.

    Sequences are rows of a table of cache slots. A last, spare row pads the batch up to a bucket.
    """

    def __init__(self, lm: PackedLM, graphs: "Graphs | None", capacity: Capacity) -> None:
        self.lm = lm
        self.graphs = graphs
        self.spare_row = capacity.rows
        self.spare_slot = capacity.slots
        self.cache = lm.new_cache(capacity.slots + 1)
        self.projections = [LayerProjections.of(layer) for layer in lm.body.layers]
        self.table = varying(self._zeros(capacity.rows + 1, capacity.width).int(), 0, 1)
        self.prompts = self._zeros(2, capacity.rows + 1)  # Each prompt's length, and the position after it.
        self.tokens = self._zeros(self.bucket(capacity.rows))
        self.rows = self._zeros(self.bucket(capacity.rows))
        self.step = self._zeros()
        self._batch = 0
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}

    def bucket(self, rows: int) -> int:
        """The batch that runs for this many rows. On a GPU a step costs about the same up to 64 of them."""
        if self.graphs is None:
            return max(rows, 2) if self.lm.compiled else rows  # The compiler treats a size of 1 apart.
        if rows <= 4:
            return 4
        if rows <= 16:
            return 16
        return math.ceil(rows / 32) * 32

    def start(self, paths: Sequence[np.ndarray], positions: Sequence[int], first_free: int, room: int) -> None:
        """Set up rows that continue these prompts, each with `room` slots of its own."""
        table = np.full(self.table.shape, self.spare_slot, np.int32)  # The spare row writes to the spare slot.
        prompts = np.zeros(self.prompts.shape, np.int64)
        for row, (path, position) in enumerate(zip(paths, positions)):
            own_slots = first_free + row * room + np.arange(room)
            table[row, : len(path) + room] = np.concatenate([path, own_slots])
            prompts[0, row] = len(path)
            prompts[1, row] = position
        self.table.copy_(upload(table, self.table.device))
        self.prompts.copy_(upload(prompts, self.table.device))
        self.step.zero_()

    def select(self, rows: np.ndarray) -> None:
        self._batch = len(rows)
        self.rows[: len(rows)] = upload(rows, self.rows.device)

    def advance(self, tokens: torch.Tensor) -> torch.Tensor:
        """Feed one token to each selected row, and return the next logits. They are valid until the next call."""
        self.tokens[: self._batch] = tokens
        if self.graphs is None:
            logits = self._forward()
        else:
            if self._batch not in self._captured:
                self._captured[self._batch] = self.graphs.capture(self._forward, self._batch)
            graph, logits = self._captured[self._batch]
            graph.replay()
        self.step += 1
        return logits

    def _forward(self) -> torch.Tensor:
        rows = self.rows[: self._batch].clone()
        steps = torch.where(rows == self.spare_row, 0, self.step)
        lengths, positions = self.prompts[:, rows] + steps
        attend = plan_lookup(self.table, rows, lengths + 1, self.lm.head_dim, self.lm.compiled)
        new_slots = self.table[rows, lengths].long()
        return self.lm.decode(self.tokens[: self._batch], positions, attend, self.cache, new_slots, self.projections)

    def _zeros(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.long, device=self.lm.device)


class Graphs:
    """Captures graphs into one memory pool. A capture costs about as much as two eager steps."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._warm: set[int] = set()
        # A pool dies with its last graph, so one is kept. It must not be swapped for a newer one: destroying a graph
        # frees its stream's cuBLAS workspace, which the graphs in use have recorded.
        self._first: torch.cuda.CUDAGraph | None = None

    def capture(self, forward: Callable[[], torch.Tensor], batch: int) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            if batch not in self._warm:
                forward()  # Compiling and tuning cannot be captured. A step run twice writes the same keys twice.
                self._warm.add(batch)
            # `torch.cuda.graph` is not used, because it empties the allocator's cache. The error mode lets the frame
            # workers pin memory during the capture.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            logits = forward()
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        if self._first is None:
            self._first = graph
        return graph, logits
