"""Turn running out of GPU memory into a message that says what to change."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError


@contextmanager
def memory_advice(phase: str, settings: str) -> Iterator[None]:
    """Name the settings that matter in this phase."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        # torch's message gives its figures first, and then advice on its allocator, which is left out.
        figures, _, _ = str(error).partition(". If reserved")
        raise InputError(
            f"out of GPU memory while {phase}: lower {settings}. In training, less stays on each GPU with --use_peft, "
            f"or under zero2.yaml or zero2_offload.yaml. ({figures})"
        ) from error
