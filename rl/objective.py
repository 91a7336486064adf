"""GRPO's mathematics."""

from collections.abc import Sequence

import numpy as np
import torch

_MAX_LOG_RATIO = 10.0
"""Where exponentials are cut off. A token that far from the reference would otherwise overflow the gradient."""


def group_advantages(returns: Sequence[float]) -> np.ndarray:
    """Standardize the returns of one question's episodes. Each counts once, however many turns it has."""
    values = np.asarray(returns, np.float64)
    if len(values) < 2 or np.ptp(values) == 0:
        return np.zeros(len(values))
    return (values - values.mean()) / (values.std(ddof=1) + 1e-4)


def clipped_loss(
    logprobs: torch.Tensor, old_logprobs: torch.Tensor, advantages: torch.Tensor, epsilon: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's -min(r A, clip(r) A), and whether the clip holds it."""
    ratio = (logprobs - old_logprobs).clamp(max=_MAX_LOG_RATIO).exp()
    free, clipped = ratio * advantages, ratio.clamp(1 - epsilon, 1 + epsilon) * advantages
    return -torch.where(clipped < free, clipped, free), clipped < free


def kl_estimate(logprobs: torch.Tensor, reference_logprobs: torch.Tensor) -> torch.Tensor:
    """Each token's q/p - log(q/p) - 1, an unbiased estimate of KL(p, q) that is never negative."""
    log_ratio = (reference_logprobs - logprobs).clamp(-1e4, _MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio
