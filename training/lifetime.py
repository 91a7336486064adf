"""The beginning and the end of a stage, in a process that may run another one afterwards."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..engine.config import EngineConfig
from ..process import configure_process
from ..progress import working
from .ranks import exit_alone_on_failure, join_ranks


@contextmanager
def running_stage(config: EngineConfig) -> Iterator[None]:
    """Join the other ranks. At the end, free the memory of the models that nothing refers to any more."""
    configure_process()
    with working("Starting torch"):
        join_ranks(config)
        gc.collect()
    gc.freeze()  # Otherwise every full collection walks the millions of objects that the libraries hold.
    try:
        with exit_alone_on_failure():
            yield
    finally:
        gc.collect()  # Models hold reference cycles.
        gc.unfreeze()
        torch.cuda.empty_cache()
