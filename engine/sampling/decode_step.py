"""One decoding step for many sequences, replayed from a CUDA graph on a GPU."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from ..attention import plan_lookup
from ..device import upload, varying
from ..language_model import Cache, PackedLM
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

    def __init__(self, lm: PackedLM, graphs: "Graphs | None", capacity: Capacity, cache: Cache | None = None) -> None:
        """The `cache` of a smaller step is taken over, with what its slots hold."""
        self.lm = lm
        self.graphs = graphs
        self.spare_row = capacity.rows
        self.spare_slot = capacity.slots
        self.cache = lm.new_cache(capacity.slots + 1) if cache is None else _enlarged(cache, capacity.slots + 1)
        self.projections = [LayerProjections.of(layer) for layer in lm.body.layers]
        self.table = varying(self._zeros(capacity.rows + 1, capacity.width).int(), 0, 1)
        self.tokens = self._zeros(self.bucket(capacity.rows))
        self.rows = self._zeros(self.bucket(capacity.rows))
        self.places = self._zeros(2, self.bucket(capacity.rows))  # Each next token's place in its path, and position.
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

    def start(self, paths: Mapping[int, np.ndarray]) -> None:
        """Give these rows of the table their paths. A path has the slots of a prompt, and then those for its reply."""
        table = np.full(self.table.shape, self.spare_slot, np.int32)  # The spare row writes to the spare slot.
        for row, path in paths.items():
            table[row, : len(path)] = path
        self.table.copy_(upload(table, self.table.device))

    def select(self, rows: np.ndarray, lengths: np.ndarray, positions: np.ndarray) -> None:
        """Run these rows from now on. The cache holds `lengths` tokens of each, and the next ones have `positions`."""
        self._batch = len(rows)
        self.rows[: len(rows)] = upload(rows, self.rows.device)
        self.places[:, : len(rows)] = upload(np.stack([lengths, positions]), self.places.device)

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
        self.places += 1
        return logits

    def _forward(self) -> torch.Tensor:
        rows = self.rows[: self._batch].clone()
        lengths, positions = self.places[:, : self._batch]
        attend = plan_lookup(self.table, rows, lengths + 1, self.lm.head_dim, self.lm.compiled)
        new_slots = self.table[rows, lengths].long()
        return self.lm.decode(self.tokens[: self._batch], positions, attend, self.cache, new_slots, self.projections)

    def _zeros(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.long, device=self.lm.device)


def _enlarged(cache: Cache, slots: int) -> Cache:
    """The same list, with this many slots. It grows a layer at a time, so that there are never two whole caches."""

    def padded(tensor: torch.Tensor) -> torch.Tensor:
        return varying(torch.cat([tensor, tensor.new_empty(slots - len(tensor), *tensor.shape[1:])]), 0)

    for layer, (keys, values) in enumerate(cache):
        cache[layer] = (padded(keys), padded(values))
    return cache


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
