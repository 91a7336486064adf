"""GRPO's loss for each reply token, and its variants under TRL's names. `LOSSES` holds them.

The settings check their names against that table, so importing this module does not import torch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

ImportanceSamplingLevel = Literal["token", "sequence"]

_MAX_LOG_RATIO = 10.0
"""Where exponentials are cut off. A token that far from the reference would otherwise overflow the gradient."""
_CISPO_MAX_RATIO = 5.0


class ReplyTokens(NamedTuple):
    """Each tensor has one value for each reply token of a micro-batch. The first two have gradients."""

    logprobs: Tensor
    ratios: Tensor
    """From `probability_ratios`."""
    advantages: Tensor


class BatchSize(NamedTuple):
    """These count the whole batch on all ranks, so a loss does not depend on how the batch is split."""

    episodes: int
    tokens: int
    """Reply tokens."""
    max_episode_tokens: int
    """The most reply tokens that the settings allow an episode."""


def probability_ratios(
    logprobs: Tensor, old_logprobs: Tensor, turn_lengths: Sequence[int], level: ImportanceSamplingLevel
) -> Tensor:
    """Each token's probability now, divided by its probability when it was sampled.

    At the level of the sequence (GSPO), each token gets the geometric mean of the ratios in its turn.
    """
    import torch

    log_ratios = logprobs - old_logprobs
    if level == "sequence":
        log_ratios = torch.cat([turn.mean().expand_as(turn) for turn in log_ratios.split(list(turn_lengths))])
    return log_ratios.clamp(max=_MAX_LOG_RATIO).exp()


def clipped_loss(tokens: ReplyTokens, epsilon: float, epsilon_high: float | None) -> tuple[Tensor, Tensor]:
    """Each token's -min(r A, clip(r) A), and whether the clipped term is the smaller, which leaves it no gradient."""
    unclipped = tokens.ratios * tokens.advantages
    clipped = tokens.ratios.clamp(1 - epsilon, 1 + (epsilon_high or epsilon)) * tokens.advantages
    is_clipped = clipped < unclipped
    return -clipped.where(is_clipped, unclipped), is_clipped


def cispo_loss(tokens: ReplyTokens, epsilon: float, epsilon_high: float | None) -> tuple[Tensor, Tensor]:
    """Each token's -min(r, epsilon_high) A log p, and whether r was cut. Only log p has a gradient, and keeps it."""
    max_ratio = epsilon_high or _CISPO_MAX_RATIO
    weights = tokens.ratios.detach().clamp(max=max_ratio)
    return -weights * tokens.advantages * tokens.logprobs, tokens.ratios > max_ratio


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """Each token's q/p - log(q/p) - 1, an unbiased estimate of KL(p, q) that is never negative.

    p is the token's probability under the policy, and q is that under the reference.
    """
    log_ratio = (reference_logprobs - logprobs).clamp(-1e4, _MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio


def mean_over_tokens(batch: BatchSize, episode_tokens: int) -> float:
    """Every token of the batch counts the same."""
    return batch.tokens


def mean_over_episodes(batch: BatchSize, episode_tokens: int) -> float:
    """Every episode counts the same, so a token of a long episode counts less."""
    return batch.episodes * episode_tokens


def mean_over_max_length(batch: BatchSize, episode_tokens: int) -> float:
    """The divisor does not depend on what the policy wrote."""
    return batch.episodes * batch.max_episode_tokens


@dataclass(frozen=True)
class Loss:
    """A batch's loss is the sum, over its reply tokens, of (token loss + beta * KL) / divisor."""

    token_losses: Callable[[ReplyTokens, float, float | None], tuple[Tensor, Tensor]]
    """Also takes `epsilon` and `epsilon_high`. Returns each token's loss, and whether `clip_rate` counts the token."""
    divisor: Callable[[BatchSize, int], float]
    """Also takes the number of reply tokens in all turns of the token's episode."""


LOSSES = {
    "dapo": Loss(clipped_loss, mean_over_tokens),
    "grpo": Loss(clipped_loss, mean_over_episodes),
    "dr_grpo": Loss(clipped_loss, mean_over_max_length),
    "cispo": Loss(cispo_loss, mean_over_tokens),
}
"""What `loss_type` names."""
