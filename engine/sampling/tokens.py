"""Draw tokens from logits, each sequence from its own random stream, so that batching changes nothing."""

import torch
import torch.nn.functional as F

from ..logprobs import MASKED_SCORE, masked

_BLOCK = 256


def pick(
    logits: torch.Tensor,
    seeds: torch.Tensor,
    step: torch.Tensor,
    temperatures: torch.Tensor | None,
    allowed: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a token for each row, and its log-probability.

    The Gumbel-max trick picks a block of the vocabulary and then a token in it, which is exact and needs 850 random
    numbers where one stage would need 150,000.

    Args:
        logits: [rows, vocabulary].
        seeds: [rows], of 62 bits.
        step: [rows]; how many tokens each has drawn before.
        temperatures: [rows]; 0 is greedy. None if all rows are.
        allowed: [rows, vocabulary / 32] bitmasks from the grammar, if there is one.
    """
    if temperatures is None:
        scores = masked(logits.float(), allowed)
        top, tokens = scores.max(-1)
        return tokens, top - scores.logsumexp(-1)

    is_sampled = (temperatures > 0)[:, None]
    scores = masked(logits.float() / torch.where(is_sampled, temperatures[:, None], 1.0), allowed)
    padding = -scores.shape[1] % _BLOCK
    blocks = F.pad(scores, (0, padding), value=MASKED_SCORE).unflatten(1, (-1, _BLOCK))  # [rows, blocks, _BLOCK]
    block_scores = blocks.logsumexp(-1)

    noise = _gumbel_noise(seeds, step, _BLOCK + blocks.shape[1])
    token_noise = noise[:, :_BLOCK]
    block_noise = noise[:, _BLOCK:]
    block = torch.where(is_sampled, block_scores + block_noise, blocks.amax(-1)).argmax(-1)
    inside = blocks[torch.arange(len(block), device=block.device), block]
    offset = torch.where(is_sampled, inside + token_noise, inside).argmax(-1)
    logprobs = inside.gather(1, offset[:, None])[:, 0] - block_scores.logsumexp(-1)
    return block * _BLOCK + offset, logprobs


def _gumbel_noise(seeds: torch.Tensor, step: torch.Tensor, count: int) -> torch.Tensor:
    """[rows, count] numbers that depend only on the row's seed, the step and the column."""
    high_bits = seeds >> 31
    low_bits = (seeds + step) & 0x7FFFFFFF
    keys = _mix(high_bits ^ _mix(low_bits))
    columns = torch.arange(1, 1 + count, device=seeds.device)
    draws = _mix(keys[:, None] ^ _mix(columns))
    uniform = ((draws >> 9).float() + 0.5) / 2**23  # With 23 bits, fp32 holds it strictly between 0 and 1.
    return -(-uniform.log()).log()


def _mix(x: torch.Tensor) -> torch.Tensor:
    """A 32-bit integer hash, computed in int64 so that nothing overflows."""
    for _ in range(2):
        x = ((x ^ (x >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return x ^ (x >> 16)
