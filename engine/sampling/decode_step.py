"""One decoding step for many sequences, replayed from a CUDA graph on a GPU."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ..attention import plan_lookup
from ..device import upload, varying
from ..language_model import PackedLM


class DecodeStep:
    """Owns the cache and the buffers that graphs read. Graphs hold addresses, so they live no longer than these do.

    Sequences are rows of a table of cache slots. A last, spare row pads the batch up to a bucket.
    """

    def __init__(self, lm: PackedLM, graphs: "Graphs | None", *, slots: int, rows: int, width: int) -> None:
        self.lm, self.graphs, self.capacity = lm, graphs, (slots, rows, width)
        self.spare_row = rows
        self.cache = lm.new_cache(slots + 1)
        zeros = lambda *shape: torch.zeros(shape, dtype=torch.long, device=lm.device)  # noqa: E731
        self.table = varying(zeros(rows + 1, width).int(), 0, 1)
        self.prompts = zeros(2, rows + 1)  # each prompt's length, and the position after it
        self.tokens, self.rows = zeros(self.bucket(rows)), zeros(self.bucket(rows))
        self.step = zeros()
        self._captured: dict[int, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}

    def bucket(self, rows: int) -> int:
        """The batch that runs for this many rows. On a GPU a step costs about the same up to 64 of them."""
        if self.graphs is None:
            return max(rows, 2) if self.lm.compiled else rows  # The compiler treats a size of 1 apart.
        return 4 if rows <= 4 else 16 if rows <= 16 else -(-rows // 32) * 32

    def start(self, paths: Sequence[np.ndarray], positions: Sequence[int], first_free: int, room: int) -> None:
        """Set up rows that continue these prompts, each with `room` slots of its own."""
        table = np.full(self.table.shape, self.capacity[0], np.int32)  # The spare row writes to the spare slot.
        prompts = np.zeros(self.prompts.shape, np.int64)
        for row, (path, position) in enumerate(zip(paths, positions)):
            table[row, : len(path) + room] = np.concatenate([path, first_free + row * room + np.arange(room)])
            prompts[:, row] = len(path), position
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
        before, positions = self.prompts[:, rows] + self.step * (rows != self.spare_row)
        attend = plan_lookup(self.table, rows, before + 1, self.lm.head_dim)
        x = self.lm.body.embed_tokens(self.tokens[: self._batch])
        positions = positions.expand(self.lm.family.position_axes, -1)
        return self.lm.logits(self.lm.run(x, positions, attend, self.cache, self.table[rows, before].long()))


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
            # Not `torch.cuda.graph`, which empties the allocator's cache; and frame workers may pin memory meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            logits = forward()
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        self._first = self._first or graph
        return graph, logits
