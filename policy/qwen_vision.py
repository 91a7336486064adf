"""Qwen2.5-VL's vision tower on its own modules, without the three things that slow its stock forward pass: a Python
loop over attention windows, a Conv3d that is really a matrix product, and an MLP whose width is no multiple of 8."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import apply_rotary_pos_emb_vision
from transformers.vision_utils import get_vision_position_ids, get_vision_window_index

from .attention import Attend, plan_attention
from .device import maybe_compiled, upload, varying


def encode_qwen_frames(tower: Any, patches: torch.Tensor, grids: list[tuple[int, int]], compiled: bool) -> torch.Tensor:
    device, unit = patches.device, tower.spatial_merge_unit
    layouts = [_layout(grid, tower.spatial_merge_size, tower.window_size, tower.patch_size) for grid in grids]
    counts = np.array([rows * columns for rows, columns in grids])
    order = np.concatenate([start + layout[0] for start, layout in zip(counts.cumsum() - counts, layouts)])
    windows, frames = (
        plan_attention(
            [(n, np.arange(end - n, end)) for n, end in zip(sizes, sizes.cumsum())], False, device, patches.dtype
        )
        for sizes in (np.concatenate([layout[2] for layout in layouts]), counts * unit)
    )

    x = F.linear(patches, tower.patch_embed.proj.weight.flatten(1))
    x = x.unflatten(0, (-1, unit))[upload(order, device)].flatten(0, 1).clone()
    positions = upload(np.concatenate([layout[1] for layout in layouts]), device)
    cos, sin = (varying(table, 0) for table in tower.rotary_emb(x, positions))
    for index, block in enumerate(tower.blocks):
        attend = frames if index in tower.fullatt_block_indexes else windows
        x = maybe_compiled(_run_block, compiled)(block, varying(x, 0), cos, sin, attend)
    return tower.merger(x)[upload(order.argsort(), device)]


@lru_cache(maxsize=256)
def _layout(grid: tuple[int, int], merge: int, window: int, patch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One frame's tokens in window order, its patches' positions in that order, and the patches in each window."""
    shape = torch.tensor([[1, grid[0] * merge, grid[1] * merge]])
    order, ends = get_vision_window_index(shape, spatial_merge_size=merge, window_size=window, patch_size=patch)
    positions = get_vision_position_ids(shape, merge).unflatten(0, (-1, merge * merge))[order].flatten(0, 1)
    return order.numpy(), positions.numpy(), ends.diff().long().numpy()


def _run_block(block: Any, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, attend: Attend) -> torch.Tensor:
    q, k, v = block.attn.qkv(block.norm1(x)).unflatten(1, (3, block.attn.num_heads, -1)).unbind(1)
    q, k = apply_rotary_pos_emb_vision(q, k, cos, sin)
    x = x + block.attn.proj(attend(q, k, v, block.attn.scaling).flatten(1))

    # Zero rows and columns change nothing, and put the products on the fast kernels.
    mlp, h = block.mlp, block.norm2(x)
    pad = -mlp.intermediate_size % 64
    gate, up = (
        F.linear(h, F.pad(p.weight, (0, 0, 0, pad)), F.pad(p.bias, (0, pad))) for p in (mlp.gate_proj, mlp.up_proj)
    )
    return x + F.linear(mlp.act_fn(gate) * up, F.pad(mlp.down_proj.weight, (0, pad)), mlp.down_proj.bias)
