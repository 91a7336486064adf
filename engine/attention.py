"""Attention over packed tokens.

Tokens come in consecutive *segments*. Each has a *path*: the indices of the keys that it may see, its own last. A
prefix tree, a prefill against a cache and a vision tower's windows are all lists of segments. Gathering a path's keys
is cheap beside the layer's matrix products, and afterwards an ordinary attention kernel does the rest.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from transformers import AttentionInterface

from .device import upload, varying

Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, float], torch.Tensor]
"""(queries, keys, values, scale) to outputs; every tensor is [tokens, heads, head_dim]."""
Segment = tuple[int, np.ndarray]
"""The number of its tokens, and its path."""

IMPLEMENTATION = "foveate"


def plan_attention(segments: Sequence[Segment], causal: bool, device: torch.device, dtype: torch.dtype) -> Attend:
    if device.type == "cuda" and dtype == torch.bfloat16:
        return FlashSegments.plan(segments, causal, device)
    return PaddedSegments.plan(segments, causal, device, dtype)


class FlashSegments(NamedTuple):
    """One call of PyTorch's variable-length FlashAttention, whose causal mask aligns the last query and key."""

    keys: torch.Tensor | None
    query_starts: torch.Tensor
    key_starts: torch.Tensor
    longest: torch.Tensor
    """Most queries and keys in a segment. It stays on the host, as a tensor so that the compiler ignores its values."""
    causal: bool

    @staticmethod
    def plan(segments: Sequence[Segment], causal: bool, device: torch.device) -> "FlashSegments":
        sizes = np.array([(0, 0), *((count, len(path)) for count, path in segments)]).T
        starts = [varying(upload(row.cumsum(), device, torch.int32), 0) for row in sizes]
        # Windows see themselves alone, in order, so there is nothing to gather.
        keys = varying(upload(np.concatenate([path for _, path in segments]), device), 0) if causal else None
        return FlashSegments(keys, starts[0], starts[1], torch.from_numpy(sizes.max(1)), causal)

    def __call__(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
        if self.keys is not None:
            # Through fp32, so that a shared key's gradients are summed in fp32.
            k, v = ((x.float() if x.requires_grad else x)[self.keys].to(q.dtype) for x in (k, v))
        return _flash(q, k, v, self.query_starts, self.key_starts, self.longest, self.causal, scale)[0]


class PaddedSegments(NamedTuple):
    """The same on any device and in any precision: segments are cut into equal tiles, which form a padded batch."""

    queries: torch.Tensor  # [tiles, tile]
    keys: torch.Tensor  # [tiles, longest path]
    bias: torch.Tensor  # [tiles, 1, tile, longest path]
    restore: torch.Tensor  # [tokens]: where each token's output lies among the tiles

    @staticmethod
    def plan(segments: Sequence[Segment], causal: bool, device: torch.device, dtype: torch.dtype) -> "PaddedSegments":
        counts = np.array([count for count, _ in segments])
        tile = max(2, -(-int(counts.sum()) // max(len(counts), 2)))  # A lone tile would be compiled apart.
        tiles = [(i, at) for i, count in enumerate(counts) for at in range(0, count, tile)]
        segment, offset = np.array(tiles).T
        within = offset[:, None] + np.arange(tile)
        real = within < counts[segment, None]
        within = np.minimum(within, counts[segment, None] - 1)

        lengths = np.array([len(path) for _, path in segments])
        paths = np.zeros((len(segments), lengths.max()), np.int64)
        paths[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate([path for _, path in segments])
        visible = lengths[segment, None] - (counts[segment, None] - 1 - within) * causal
        hidden = torch.arange(lengths.max(), device=device) >= upload(visible, device)[:, None, :, None]
        return PaddedSegments(
            varying(upload((counts.cumsum() - counts)[segment, None] + within, device), 0, 1),
            varying(upload(paths[segment], device), 0, 1),
            varying(torch.zeros(hidden.shape, dtype=dtype, device=device).masked_fill_(hidden, -torch.inf), 0, 2, 3),
            varying(upload(np.flatnonzero(real), device), 0),
        )

    def __call__(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
        q, k, v = _batched(q, self.queries), _batched(k, self.keys), _batched(v, self.keys)
        out = F.scaled_dot_product_attention(q, k, v, self.bias, scale=scale, enable_gqa=True)
        return out.transpose(1, 2).flatten(0, 1).index_select(0, self.restore)


def plan_lookup(
    table: torch.Tensor, rows: torch.Tensor, lengths: torch.Tensor, head_dim: int, compiled: bool
) -> Attend:
    """Decoding: token i sees the first `lengths[i]` cache slots of `table[rows[i]]`.

    Our kernel is written in Triton, which needs a C compiler, so only the compiled path uses it.
    """
    if table.is_cuda and compiled and head_dim in (16, 32, 64, 128, 256):
        return KernelLookup(table, varying(rows, 0), varying(lengths, 0))
    width = table.shape[1] if table.is_cuda else max(2, int(lengths.max()))  # A CUDA graph cannot read a value.
    seen = torch.arange(width, device=table.device) < lengths[:, None]
    return GatheredLookup(varying(table[rows, :width] * seen, 0, 1), varying(seen, 0, 1))


class KernelLookup(NamedTuple):
    table: torch.Tensor
    rows: torch.Tensor
    lengths: torch.Tensor

    def __call__(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
        return _look_up(q, k, v, self.table, self.rows, self.lengths, scale)


class GatheredLookup(NamedTuple):
    slots: torch.Tensor  # [tokens, longest path]
    seen: torch.Tensor

    def __call__(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float) -> torch.Tensor:
        grouped = q.unflatten(1, (k.shape[1], -1))  # The heads that share a key are that key's queries.
        k, v = _batched(k, self.slots), _batched(v, self.slots)
        return F.scaled_dot_product_attention(grouped, k, v, self.seen[:, None, None], scale=scale).flatten(1, 2)


def _batched(x: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """[tokens, heads, head_dim] to [batch, heads, length, head_dim]."""
    return x.index_select(0, index.flatten()).view(*index.shape, *x.shape[1:]).transpose(1, 2)


@torch.library.custom_op("foveate::look_up", mutates_args=())
def _look_up(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    table: torch.Tensor,
    rows: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    from .attention_kernel import look_up

    return look_up(q.contiguous(), k, v, table, rows, lengths, scale)


@torch.library.custom_op("foveate::flash", mutates_args=())
def _flash(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    query_starts: torch.Tensor,
    key_starts: torch.Tensor,
    longest: torch.Tensor,
    causal: bool,
    scale: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    out, logsumexp, *_ = torch.ops.aten._flash_attention_forward(
        q, k, v, query_starts, key_starts, *longest.tolist(), 0.0, causal, False, scale=scale
    )
    return out.contiguous(), logsumexp


@torch.library.custom_op("foveate::flash_backward", mutates_args=())
def _flash_backward(
    grad: torch.Tensor, saved: list[torch.Tensor], causal: bool, scale: float
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    *tensors, longest = saved
    no_dropout = torch.empty(2, dtype=torch.uint64, device=grad.device)
    dq, dk, dv = torch.ops.aten._flash_attention_backward(
        grad.contiguous(), *tensors, *longest.tolist(), 0.0, causal, no_dropout, no_dropout, scale=scale
    )
    return dq.contiguous(), dk.contiguous(), dv.contiguous()


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:6])
    ctx.options = inputs[6:]


_flash.register_autograd(
    lambda ctx, grad, _: (*_flash_backward(grad, list(ctx.saved_tensors), *ctx.options), *[None] * 5),
    setup_context=_save_for_backward,
)
_flash.register_fake(lambda q, *_: (q.new_empty(q.shape), q.new_empty(q.shape[1], q.shape[0], dtype=torch.float32)))
_flash_backward.register_fake(lambda grad, saved, *_: tuple(x.new_empty(x.shape) for x in saved[:3]))
_look_up.register_fake(lambda q, *_: q.new_empty(q.shape))


class CacheWrite(NamedTuple):
    """One layer's cache, and the slots into which the new keys and values go."""

    keys: torch.Tensor  # [slots, kv_heads, head_dim]
    values: torch.Tensor
    slots: torch.Tensor


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    attend: Attend,
    write: CacheWrite | None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """What transformers' attention modules call, with tensors of [1, heads, tokens, head_dim]."""
    q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
    if write is not None:
        write.keys[write.slots], write.values[write.slots] = k, v
        k, v = write.keys, write.values
    return attend(q, k, v, scaling)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
