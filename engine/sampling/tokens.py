"""Draw tokens from logits, each sequence from its own random stream, so that batching changes nothing."""

import torch
import torch.nn.functional as F

_BLOCK = 256


def pick(
    logits: torch.Tensor,
    streams: torch.Tensor,
    step: torch.Tensor,
    heat: torch.Tensor | None,
    allowed: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a token for each row, and its log-probability.

    The Gumbel-max trick picks a block of the vocabulary and then a token in it, which is exact and needs 850 random
    numbers where one stage would need 150,000.

    Args:
        logits: [rows, vocabulary].
        streams: [rows] seeds of 62 bits.
        step: How many tokens each row has drawn before.
        heat: [rows] temperatures; 0 is greedy. None if all rows are.
        allowed: [rows, vocabulary / 32] bit masks from the grammar, if there is one.
    """
    scores = logits.float() if heat is None else logits.float() / torch.where(heat > 0, heat, 1.0)[:, None]
    if allowed is not None:
        bits = (allowed[:, :, None] >> torch.arange(32, dtype=torch.int32, device=allowed.device)) & 1
        scores = scores.masked_fill(bits.flatten(1)[:, : scores.shape[1]] == 0, -1e30)
    if heat is None:
        top, tokens = scores.max(-1)
        return tokens, top - scores.logsumexp(-1)
    blocks = F.pad(scores, (0, -scores.shape[1] % _BLOCK), value=-1e30).unflatten(1, (-1, _BLOCK))
    masses = blocks.logsumexp(-1)

    key = _mix((streams >> 31) ^ _mix((streams + step) & 0x7FFFFFFF))
    draws = _mix(key[:, None] ^ _mix(torch.arange(1, 1 + _BLOCK + masses.shape[1], device=logits.device)))
    gumbel = -(-(((draws >> 9).float() + 0.5) / 2**23).log()).log()
    sampled = (heat > 0)[:, None]
    block = torch.where(sampled, masses + gumbel[:, _BLOCK:], blocks.amax(-1)).argmax(-1)
    inside = blocks[torch.arange(len(block), device=block.device), block]
    offset = (inside + gumbel[:, :_BLOCK] * sampled).argmax(-1)
    return block * _BLOCK + offset, inside.gather(1, offset[:, None])[:, 0] - masses.logsumexp(-1)


def _mix(x: torch.Tensor) -> torch.Tensor:
    """A 32-bit integer hash, computed in int64 so that nothing overflows."""
    for _ in range(2):
        x = ((x ^ (x >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return x ^ (x >> 16)
