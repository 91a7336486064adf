"""A model's vision tower, frozen or under training."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from ...env import Frame
from ..models.families import Family, Grid


class VisionTower:
    def __init__(self, network: Any, family: Family, compiled: bool) -> None:
        self.network, self.family, self.compiled = network, family, compiled
        self.weights = family.tower_weights(network)
        self.device, self.dtype = self.weights[0].device, self.weights[0].dtype
        self.tokens_per_pass = 1024
        """The backward pass runs the tower again, on as many frames at a time as have this many tokens."""

    def __call__(self, frames: Sequence[Frame], pixels: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Each frame's features. Nothing but the pixels is kept for the backward pass."""
        if not frames and torch.is_grad_enabled():
            # ZeRO reduces gradients as they arrive, so every pass on every rank must reach every weight.
            return [self._encode([self.blank((64, 64))], [self.family.grid((64, 64))])[0][:0]]
        distinct = dict(zip(frames, pixels))
        features = dict(zip(distinct, self._encode([*distinct.values()], [self.family.grid(f.size) for f in distinct])))
        return [features[frame] for frame in frames]

    def blank(self, size: tuple[int, int]) -> torch.Tensor:
        """The pixels of a black frame."""
        return self.family.preprocess(np.zeros((size[1], size[0], 3), np.uint8)).to(self.device, self.dtype)

    @cached_property
    def bytes_per_token(self) -> tuple[float, float]:
        """Of pixels and features, and of the activations that a backward pass needs: measured on a usual frame."""
        size, saved = (448, 448), []
        pixels = self.blank(size)

        def count(tensor: torch.Tensor) -> None:
            if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
                saved.append(tensor.nbytes)

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
            features = self.family.encode(self.network, [pixels], [self.family.grid(size)], False)
        return (pixels.nbytes + features.nbytes) / len(features), sum(saved) / len(features)

    def _encode(self, pixels: list[torch.Tensor], grids: list[Grid]) -> list[torch.Tensor]:
        counts = [rows * columns for rows, columns in grids]
        step, encode = max(1, len(counts)), self.family.encode
        if torch.is_grad_enabled():
            step = max(1, self.tokens_per_pass // max(counts))
            encode = partial(checkpoint, encode, use_reentrant=False, preserve_rng_state=False)
        parts = [slice(at, at + step) for at in range(0, len(counts), step)]
        encoded: list[Any] = [encode(self.network, pixels[part], grids[part], self.compiled) for part in parts]
        return [features for part, joined in zip(parts, encoded) for features in joined.split(counts[part])]
