"""The two terms of GRPO's loss, for each reply token."""

import torch

_MAX_LOG_RATIO = 10.0
"""Where exponentials are cut off. A token that far from the reference would otherwise overflow the gradient."""


def clipped_loss(
    logprobs: torch.Tensor, old_logprobs: torch.Tensor, advantages: torch.Tensor, epsilon: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's -min(r A, clip(r) A), and whether the clipped term is the smaller, which leaves it no gradient.

    A is the token's advantage, and r is its probability now divided by its probability when it was sampled.
    """
    ratio = (logprobs - old_logprobs).clamp(max=_MAX_LOG_RATIO).exp()
    unclipped = ratio * advantages
    clipped = ratio.clamp(1 - epsilon, 1 + epsilon) * advantages
    is_clipped = clipped < unclipped
    return -torch.where(is_clipped, clipped, unclipped), is_clipped


def kl_estimate(logprobs: torch.Tensor, reference_logprobs: torch.Tensor) -> torch.Tensor:
    """Each token's q/p - log(q/p) - 1, an unbiased estimate of KL(p, q) that is never negative.

    p is the token's probability under the policy, and q is that under the reference.
    """
    log_ratio = (reference_logprobs - logprobs).clamp(-1e4, _MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio
