"""The KL divergence between two models' whole next-token distributions, from one chunk of logits at a time."""

from typing import Any, NamedTuple

import torch

from .device import maybe_compiled, varying
from .logprobs import AllowedTokens, ChunkSoftmax, HeadGradients, chunks, head_logits, masked


class Prediction(NamedTuple):
    """A model's logits for some tokens, before they are multiplied out."""

    hidden: torch.Tensor  # [tokens, hidden]
    weight: torch.Tensor  # [vocabulary, hidden]
    bias: torch.Tensor  # [vocabulary], a constant

    def logits(self, rows: slice) -> torch.Tensor:
        return head_logits(self.hidden[rows], self.weight, self.bias)


def token_divergences(
    policy: Prediction,
    reference: Prediction,
    *,
    temperature: float = 1.0,
    allowed: AllowedTokens | None = None,
    compiled: bool = False,
) -> torch.Tensor:
    """At each token, the sum over the vocabulary of q log(q / p), in fp32. p is the policy and q the reference.

    Only the policy gets a gradient, which is (p - q) / temperature on its logits. The options are those of
    `token_logprobs`, and hold for both models.
    """
    softmax = ChunkSoftmax(temperature, allowed, compiled)
    return _TokenDivergences.apply(*policy, *reference, softmax)  # pyright: ignore[reportReturnType]


class _TokenDivergences(torch.autograd.Function):
    """Keeps no logits: the backward pass computes those of both models again."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> torch.Tensor:
        *tensors, softmax = inputs
        policy = Prediction(*tensors[:3])
        reference = Prediction(*tensors[3:])
        divergences = policy.hidden.new_empty(len(policy.hidden), dtype=torch.float32)
        for rows in chunks(policy.hidden, policy.weight, models=2):
            _measure(softmax, policy.logits(rows), reference.logits(rows), rows, divergences)
        ctx.save_for_backward(*tensors)
        ctx.softmax = softmax
        return divergences

    @staticmethod
    def backward(ctx: Any, *output_gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        tensors = ctx.saved_tensors
        policy = Prediction(*tensors[:3])
        reference = Prediction(*tensors[3:])
        softmax: ChunkSoftmax = ctx.softmax
        scales = output_gradients[0] / softmax.temperature
        gradients = HeadGradients(policy.hidden, policy.weight, trains_weight=ctx.needs_input_grad[1])
        for rows in chunks(policy.hidden, policy.weight, models=2):
            logits = policy.logits(rows)
            _to_gradients(softmax, logits, reference.logits(rows), rows, scales)
            gradients.add(rows, logits)
            del logits  # The next chunk's logits need this memory.
        return *gradients.totals(), None, None, None, None, None


def _measure(
    softmax: ChunkSoftmax, logits: torch.Tensor, reference_logits: torch.Tensor, rows: slice, divergences: torch.Tensor
) -> None:
    """Write each row's divergence into the vector, which holds all tokens."""
    function = maybe_compiled(_divergence, softmax.compiles(logits))
    reference_blocks = softmax.blocks(reference_logits, rows)
    for (tokens, block), (_, reference_block) in zip(softmax.blocks(logits, rows), reference_blocks):
        divergences[tokens] = function(block, reference_block, softmax.bitmasks(tokens), softmax.temperature)


def _to_gradients(
    softmax: ChunkSoftmax, logits: torch.Tensor, reference_logits: torch.Tensor, rows: slice, scales: torch.Tensor
) -> None:
    """Overwrite each row of the policy's logits with p - q, times its scale."""
    function = maybe_compiled(_to_scaled_difference, softmax.compiles(logits))
    reference_blocks = softmax.blocks(reference_logits, rows)
    for (tokens, block), (_, reference_block) in zip(softmax.blocks(logits, rows), reference_blocks):
        scale = varying(scales[tokens].clone(), 0)  # The slice is copied, as the compiler would guard on a view's base.
        function(block, reference_block, softmax.bitmasks(tokens), softmax.temperature, scale)


def _divergence(
    logits: torch.Tensor, reference_logits: torch.Tensor, bitmasks: torch.Tensor | None, temperature: float
) -> torch.Tensor:
    scores = masked(logits.float() / temperature, bitmasks)
    reference_scores = masked(reference_logits.float() / temperature, bitmasks)
    log_ratios = reference_scores.log_softmax(-1) - scores.log_softmax(-1)
    return (reference_scores.softmax(-1) * log_ratios).sum(-1)


def _to_scaled_difference(
    logits: torch.Tensor,
    reference_logits: torch.Tensor,
    bitmasks: torch.Tensor | None,
    temperature: float,
    scale: torch.Tensor,
) -> None:
    scores = masked(logits.float() / temperature, bitmasks)
    reference_scores = masked(reference_logits.float() / temperature, bitmasks)
    logits.copy_((scores.softmax(-1) - reference_scores.softmax(-1)) * scale[:, None])
