"""The language model's fast forward pass, on transformers' own layers."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint
from trl.kernels import ChunkedLogProbFunction

from ..errors import InputError
from .attention import IMPLEMENTATION, Attend, CacheWrite, plan_attention
from .device import maybe_compiled, upload, varying
from .models.families import Family
from .packing import Pack
from .sequences import Example
from .vision.tower import VisionTower

Cache = list[tuple[torch.Tensor, torch.Tensor]]
"""Keys and values for each layer: [slots, kv_heads, head_dim]."""

BANNED_LOGIT = -1e4
"""Finite, so that entropy and gradients stay finite too; its probability is exactly 0 in fp32."""
_VOCABULARY_CHUNK = 32768


def _run_layer(
    layer: Any, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, attend: Attend, write: CacheWrite | None
) -> torch.Tensor:
    return layer(x, position_embeddings=(cos, sin), attend=attend, write=write)


class PackedLM:
    """Sampler, trainer and reference all run through this class, and so ban the same tokens."""

    def __init__(self, network: Any, family: Family, banned_ids: np.ndarray, compiled: bool) -> None:
        self.network, self.family, self.banned_ids, self.compiled = network, family, banned_ids, compiled
        self.body, self.head = network.get_submodule(family.language_model), network.lm_head
        self.config, self.head_dim = self.body.config, self.body.layers[0].self_attn.head_dim
        self.config._attn_implementation = IMPLEMENTATION
        self.device, self.dtype = self.head.weight.device, self.head.weight.dtype
        self.bias = torch.zeros(self.head.out_features, dtype=self.dtype, device=self.device)
        self.bias[upload(banned_ids, self.device)] = BANNED_LOGIT
        self.checkpointed_layers = 0
        """How many layers keep only their input, and run again in the backward pass."""
        self.tower: VisionTower | None = None
        """With a tower of its own, `logprobs` takes the frames' pixels in place of their features."""
        self.rotary, self.max_position = copy.copy(self.body.rotary_emb), np.inf
        if self.rotary.rope_type == "dynamic":
            # It reads the largest position, which a CUDA graph cannot, and within the trained length changes nothing.
            self.rotary.rope_type, self.max_position = "default", self.config.max_position_embeddings

    def on(self, network: Any, with_tower: bool) -> "PackedLM":
        """The same decoder with other weights."""
        lm = PackedLM(network, self.family, self.banned_ids, self.compiled)
        lm.tower = VisionTower(network, self.family, self.compiled) if with_tower else None
        return lm

    def logprobs(
        self, pack: Pack, features: list[torch.Tensor], examples: Sequence[Example], temperature: float = 1.0
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Log-probability and entropy at each reply token of the pack's examples, in the order of `pack.paths`."""
        rows = np.concatenate([path[len(examples[i].prompt) - 1 :] for i, path in pack.paths.items()])
        targets = np.concatenate([examples[i].reply for i in pack.paths])
        if self.tower:
            features = self.tower(pack.frames, features)
        hidden = self.body.norm(self.read(pack, features)[upload(rows, self.device)])
        logprobs, entropy, *_ = ChunkedLogProbFunction.apply(  # pyright: ignore[reportGeneralTypeIssues]
            hidden, self.head.weight, self.bias, upload(targets, self.device), temperature,
            min(_VOCABULARY_CHUNK, self.head.out_features), None, 1.0, ("entropy",),
        )  # fmt: skip
        return logprobs, entropy.detach()

    def read(self, pack: Pack, features: list[torch.Tensor], cache: Cache | None = None) -> torch.Tensor:
        """The last layer's output for a pack's tokens: [tokens, hidden]."""
        positions = np.concatenate(pack.positions, 1)
        if positions.max() >= self.max_position:
            raise InputError(f"this model takes at most {self.max_position} tokens; set max_tokens below that")
        x, additions = self.body.embed_tokens(upload(np.concatenate(pack.ids), self.device)), []
        if features:
            rows = upload(np.concatenate([np.empty(0, np.int64), *pack.frame_rows]), self.device)
            embeddings, *deepstack = torch.cat(features).split(x.shape[1], 1)
            x, additions = x.index_copy(0, rows, embeddings), [(rows, part[None]) for part in deepstack]
        attend = plan_attention(pack.segments, True, self.device, self.dtype)
        slots = torch.arange(pack.start, pack.stop, device=self.device)
        return self.run(x, upload(positions, self.device), attend, cache, slots, additions)

    def run(
        self,
        x: torch.Tensor,
        positions: torch.Tensor,
        attend: Attend,
        cache: Cache | None,
        slots: torch.Tensor,
        additions: Sequence[tuple[torch.Tensor, torch.Tensor]] = (),
    ) -> torch.Tensor:
        """All layers. With a cache, the tokens' keys go into its `slots`, and `attend` reads from it.

        `additions` holds, for each of the first layers, some rows of its output and what is added to them.
        """
        x = x[None].clone()  # The compiler guards on a view's base, which later layers' inputs lack.
        if torch.is_grad_enabled():
            x.requires_grad_()  # Under LoRA it would not, and the first layer would be compiled apart.
        # Past its hooks: the copy shares those that ZeRO-3 puts on the original, and they work only there.
        rotary = self.rotary.forward(x, positions[:, None] if len(positions) > 1 else positions)
        cos, sin = (varying(table, 1) for table in rotary)
        layer_function = maybe_compiled(_run_layer, self.compiled)
        for index, layer in enumerate(self.body.layers):
            write = CacheWrite(*cache[index], varying(slots, 0)) if cache else None
            call = partial(layer_function, layer, cos=cos, sin=sin, attend=attend, write=write)
            if index < self.checkpointed_layers and torch.is_grad_enabled():
                x = checkpoint(call, varying(x, 1), use_reentrant=False, preserve_rng_state=False)  # pyright: ignore
            else:
                x = call(varying(x, 1))
            if index < len(additions):
                x = x.index_add(1, *additions[index])
        return x[0]

    def logits(self, output: torch.Tensor) -> torch.Tensor:
        """Next-token logits from rows of the last layer's output, with banned tokens out of reach."""
        return torch.nn.functional.linear(self.body.norm(output), self.head.weight, self.bias)

    def exact_logprobs(self, output: torch.Tensor, rows: np.ndarray, targets: np.ndarray) -> torch.Tensor:
        """Log-probabilities whose differences within a row are exact: bf16 would round logits near 20 by 0.06."""
        normalizer = torch.cat([self.logits(chunk).float().logsumexp(-1) for chunk in output.split(128)])
        at, weights = upload(rows, self.device), self.head.weight[upload(targets, self.device)]
        return (self.body.norm(output)[at].float() * weights.float()).sum(-1) - normalizer[at]

    def new_cache(self, slots: int) -> Cache:
        shape = (slots, self.config.num_key_value_heads, self.head_dim)
        new = lambda: varying(torch.empty(shape, dtype=self.dtype, device=self.device), 0)  # noqa: E731
        return [(new(), new()) for _ in self.body.layers]

    @property
    def cache_bytes_per_token(self) -> int:
        return 2 * len(self.body.layers) * self.config.num_key_value_heads * self.head_dim * self.dtype.itemsize
