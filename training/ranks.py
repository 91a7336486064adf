"""What the launcher asked for, and the few things that ranks do together."""

import atexit
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec
from typing import Any, TypeVar

import torch.distributed as dist
from accelerate import PartialState
from accelerate.utils import DeepSpeedPlugin
from tqdm import tqdm

from ..engine.config import EngineConfig
from ..engine.placement import placement
from ..errors import InputError
from ..process import rank_and_ranks

K = TypeVar("K")
T = TypeVar("T")

PATIENCE = timedelta(hours=4)
"""How long a rank waits for the others, which may be compiling, evaluating or writing."""


def join_ranks(config: EngineConfig) -> None:
    """Join the launcher's other processes, if there are any, until this one exits. A second call changes nothing."""
    device, _ = placement(config)
    if zero_settings():
        os.environ.setdefault("DS_ACCELERATOR", device.type)
    on_cpu = device.type == "cpu"
    backend = "gloo" if on_cpu and "LOCAL_RANK" in os.environ else None
    PartialState(cpu=on_cpu, backend=backend, timeout=PATIENCE)
    _, launched = rank_and_ranks()
    if rank_count() != launched:
        raise InputError(f"{launched} ranks were launched, but they did not join; use `accelerate launch`")
    atexit.register(_leave_ranks)


@contextmanager
def exit_alone_on_failure() -> Iterator[None]:
    """After a failure in this block, exit without closing the process group if that would wait for the other ranks.

    NCCL closes a group with all of its ranks, and the others may never learn of the failure.
    """
    try:
        yield
    except BaseException:
        if dist.is_initialized() and dist.get_backend() != "gloo":
            atexit.unregister(_leave_ranks)
        raise


def _leave_ranks() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def zero_settings() -> dict[str, Any] | None:
    """The launch file's ZeRO settings, if it has any. Its precision and batch size are not used."""
    if os.environ.get("ACCELERATE_USE_FSDP", "false").lower() == "true":
        raise InputError("FSDP is not supported; launch with --config_file configs/accelerate/zero2.yaml or ddp.yaml")
    if os.environ.get("ACCELERATE_USE_DEEPSPEED", "false").lower() != "true":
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


def gather_dicts(own: Mapping[K, T]) -> dict[K, T]:
    """Every rank's entries in one dictionary."""
    merged: dict[K, T] = {}
    for part in gather(own):
        merged.update(part)
    return merged


def wait_for_all_ranks() -> None:
    gather(None)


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


def print_on_rank0(message: str) -> None:
    """Write to stderr, above the progress bar."""
    if rank() == 0:
        tqdm.write(message, sys.stderr)
