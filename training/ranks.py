"""What the launcher asked for, and the few things that ranks do together."""

import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import torch.distributed as dist
from accelerate.utils import DeepSpeedPlugin

from ..errors import InputError

T = TypeVar("T")


@cache
def zero_settings() -> dict[str, Any] | None:
    """The launch file's ZeRO settings, if it has any.

    Precision and DeepSpeed are ours to run, so this hides both from `Trainer`: it would shard the vision tower, and
    step the optimizer after a fixed number of micro-batches.
    """
    if os.environ.get("ACCELERATE_USE_FSDP", "false").lower() == "true":
        raise InputError("FSDP is not supported; launch with --config_file configs/accelerate/zero2.yaml or ddp.yaml")
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)
    if os.environ.pop("ACCELERATE_USE_DEEPSPEED", "false").lower() != "true":
        return None
    if not find_spec("deepspeed"):
        raise InputError("the launch file asks for DeepSpeed; run `pip install 'foveate[deepspeed]'`")
    zero = DeepSpeedPlugin().deepspeed_config["zero_optimization"]
    if zero.get("stage") not in (2, 3):
        raise InputError(f"zero_stage must be 2 or 3, got {zero.get('stage')}; for no sharding, launch with ddp.yaml")
    return {key: value for key, value in zero.items() if value != "auto"}


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def rank_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    values = [value] * rank_count()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def on_first_rank(action: Callable[[], T]) -> T:
    """Run `action` once, and give its result to every rank."""
    return run_on_all_ranks(lambda: action() if rank() == 0 else None)[0]  # pyright: ignore[reportReturnType]


def run_on_all_ranks(action: Callable[[], T]) -> list[T]:
    """Every rank's result. If `action` fails on one rank it fails on all, so that none is left waiting."""
    try:
        result = action()
    except Exception as error:
        gather((None, str(error)))
        raise
    outcomes: list[tuple[Any, str | None]] = gather((result, None))
    for number, (_, failure) in enumerate(outcomes):
        if failure is not None:
            raise InputError(f"rank {number}: {failure}")
    return [result for result, _ in outcomes]


def leave(*, in_step: bool) -> None:
    """Close the process group. NCCL does that with all ranks, so one that may have failed alone must just exit."""
    if dist.is_initialized() and (in_step or dist.get_backend() == "gloo"):
        dist.destroy_process_group()
