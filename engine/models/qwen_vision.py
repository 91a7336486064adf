"""The vision towers of Qwen2-VL, Qwen2.5-VL and Qwen3-VL on their own modules, without what slows their stock forward
passes: a Python loop over frames or windows, a Conv3d that is really a matrix product, and in Qwen2.5-VL an MLP whose
width is no multiple of 8."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from transformers import vision_utils
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import apply_rotary_pos_emb_vision

from ..attention import Attend, plan_attention
from ..device import maybe_compiled, upload, varying


def encode_qwen_frames(tower: Any, patches: torch.Tensor, grids: list[tuple[int, int]], compiled: bool) -> torch.Tensor:
    device, merge = patches.device, tower.spatial_merge_size
    unit, window = merge * merge, getattr(tower, "window_size", 0) // tower.patch_embed.patch_size
    layouts = [_layout(grid, merge, window) for grid in grids]
    counts = np.array([rows * columns for rows, columns in grids])
    order = np.concatenate([start + layout[0] for start, layout in zip(counts.cumsum() - counts, layouts)])
    windows, frames = (
        plan_attention(
            [(n, np.arange(end - n, end)) for n, end in zip(sizes, sizes.cumsum())], False, device, patches.dtype
        )
        for sizes in (np.concatenate([layout[2] for layout in layouts]), counts * unit)
    )

    x = F.linear(patches, tower.patch_embed.proj.weight.flatten(1), tower.patch_embed.proj.bias)
    if hasattr(tower, "pos_embed"):  # Qwen3-VL stretches a learned table over each frame.
        table = tower.num_grid_per_side, tower.interpolation_mode, tower.interpolation_align_corners
        corners, shares = (upload(np.concatenate(a), device) for a in zip(*(_stretch(g, merge, *table) for g in grids)))
        x = x + (tower.pos_embed(corners) * shares[..., None]).sum(1).to(x.dtype)
    x = x.unflatten(0, (-1, unit))[upload(order, device)].flatten(0, 1).clone()
    positions = upload(np.concatenate([layout[1] for layout in layouts]), device)
    cos, sin = (varying(table, 0) for table in tower.rotary_emb(x, positions))
    mergers = dict(zip(getattr(tower, "deepstack_visual_indexes", ()), getattr(tower, "deepstack_merger_list", ())))
    deepstack = []
    for index, block in enumerate(tower.blocks):
        attend = windows if window and index not in tower.fullatt_block_indexes else frames
        x = maybe_compiled(_run_block, compiled)(block, varying(x, 0), cos, sin, attend)
        if index in mergers:
            deepstack.append(mergers[index](x))
    return torch.cat([tower.merger(x), *deepstack], 1)[upload(order.argsort(), device)]


@lru_cache(maxsize=256)
def _layout(grid: tuple[int, int], merge: int, window: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One frame's tokens in window order, its patches' positions in that order, and the patches in each window.

    `window` is a side in patches; with 0 the frame is one window.
    """
    shape, side = _in_patches(grid, merge), window or max(grid) * merge
    order, ends = vision_utils.get_vision_window_index(shape, merge, window_size=side, patch_size=1)
    positions = vision_utils.get_vision_position_ids(shape, merge).unflatten(0, (-1, merge * merge))[order]
    return order.numpy(), positions.flatten(0, 1).numpy(), ends.diff().long().numpy()


@lru_cache(maxsize=256)
def _stretch(grid: tuple[int, int], merge: int, side: int, mode: str, align: bool) -> list[np.ndarray]:
    """For each patch, the table's rows around it, and their shares."""
    found = vision_utils.get_vision_interpolation_indices_and_weights(
        _in_patches(grid, merge), side, mode, align, merge
    )
    return [tensor.numpy() for tensor in found]


def _in_patches(grid: tuple[int, int], merge: int) -> torch.Tensor:
    return torch.tensor([[1, grid[0] * merge, grid[1] * merge]])


def _run_block(block: Any, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, attend: Attend) -> torch.Tensor:
    q, k, v = block.attn.qkv(block.norm1(x)).unflatten(1, (3, block.attn.num_heads, -1)).unbind(1)
    q, k = apply_rotary_pos_emb_vision(q, k, cos, sin)
    x = x + block.attn.proj(attend(q, k, v, block.attn.scaling).flatten(1))

    mlp, h = block.mlp, block.norm2(x)
    if not all(isinstance(getattr(mlp, name, None), torch.nn.Linear) for name in ("gate_proj", "up_proj", "down_proj")):
        return x + mlp(h)  # Another family's MLP, or one with a LoRA, which its weights alone would leave out.
    # Zero rows and columns change nothing, and put the products on the fast kernels.
    pad = -mlp.intermediate_size % 64
    gate, up = (
        F.linear(h, F.pad(p.weight, (0, 0, 0, pad)), F.pad(p.bias, (0, pad))) for p in (mlp.gate_proj, mlp.up_proj)
    )
    return x + F.linear(mlp.act_fn(gate) * up, F.pad(mlp.down_proj.weight, (0, pad)), mlp.down_proj.bias)
