"""A batch's gradient, accumulated over packed micro-batches that are sized by tokens."""

from collections.abc import Sequence
from functools import partial

from ..engine.out_of_memory import memory_advice
from ..engine.packing import Pack, pack
from .budget import available_bytes, choose_budget
from .metrics import Metrics
from .parts import Training
from .ranks import gather, rank_count
from .stage import Batch


def make_packs(training: Training, batch: Batch) -> list[Pack]:
    """Split a batch into micro-batches that fit, and tell the model how much it must recompute for them to fit."""
    lm = training.models.lm
    policy = training.models.policy
    sequences = [example.inputs for example in batch.examples]
    free = available_bytes(lm, policy.config.gpu_memory_gb)
    if lm.device.type == "cuda":
        free -= policy.frame_loader.max_bytes - policy.frame_loader.bytes
        free -= training.masters.transient_bytes
    budget = choose_budget(lm, training.config, max(map(len, sequences), default=0), free)

    lm.checkpointed_layers = budget.checkpointed_layers
    if training.masters.lockstep:  # A recomputed layer gathers its weights again, which all ranks must do.
        lm.checkpointed_layers = max(gather(budget.checkpointed_layers))
    if lm.tower:
        lm.tower.tokens_per_pass = budget.tower_tokens

    packs = pack(sequences, budget.tokens)
    batch.metrics.add("micro_batches", len(packs))
    return packs


def accumulate_gradients(
    training: Training, batch: Batch, packs: Sequence[Pack], first_update: bool, metrics: Metrics
) -> tuple[list[Pack], dict[str, str]]:
    """Add up the gradient of the stage's loss, averaged over the reply tokens of all packs on all ranks.

    Returns the packs less the examples that show an unreadable frame, and the errors of those frames by video.
    """
    masters = training.masters
    policy = training.models.policy
    own_tokens = sum(len(example.reply) for example in batch.examples)
    all_tokens, pack_counts = zip(*gather((own_tokens, len(packs))))
    # The ranks' gradients are averaged, so each divides by the mean number of tokens on a rank.
    scale = rank_count() / max(sum(all_tokens), 1)

    trained: list[Pack] = []
    unreadable: dict[str, str] = {}
    total = 0.0
    sequences = [example.inputs for example in batch.examples]
    with memory_advice("updating", "gpu_memory_gb, micro_batch_tokens or max_pixels"):
        for loaded in policy.frame_loader.readable(packs, sequences, encoded=not training.models.lm.tower):
            unreadable |= {frame.path: str(error) for frame, error in loaded.errors.items()}
            if not loaded.pack.paths:
                continue
            compute = partial(training.stage.loss, batch, loaded.pack, loaded.features, first_update, metrics)
            loss = masters.forward(compute) * scale
            with policy.stopwatch("backward"):
                masters.backward(loss)
            total = total + loss.detach()
            trained.append(loaded.pack)
        for _ in range(max(1, *pack_counts) - len(trained)):
            masters.idle()
    metrics.add("loss", total)
    return trained, unreadable
