"""What a peer's user can switch on for a GPU. Each is tried, and the peer keeps those that make it faster."""

from collections.abc import Callable, Collection
from typing import Any, Literal

Speedup = Literal["hub_kernels", "torch_compile", "static_cache"]
"""`hub_kernels` are the fused kernels that `from_pretrained` gives a model by default. transformers downloads them,
or with HF_HUB_OFFLINE takes them from its cache.
"""
Figures = dict[str, Any]


def with_speedups(
    run: Callable[[tuple[Speedup, ...]], Figures | None], plain: Figures, wanted: Collection[Speedup]
) -> Figures:
    """The peer's best figures, whose `peer_speedups` say what became of each speedup that `plain` lists there.

    `run` times the peer with some speedups, and returns None if it runs out of memory.
    """
    best = plain
    kept: tuple[Speedup, ...] = ()
    outcomes = {}
    for speedup in plain.get("peer_speedups", ()):
        if speedup not in wanted:
            outcomes[speedup] = "was not tried"
            print(f"The peer runs without {speedup}, which may flatter foveate; add it to --peer_speedups")
            continue
        try:
            figures = run((*kept, speedup))
        except Exception as error:  # Downloads and compilers fail in many ways, and none may end the benchmark.
            reason = str(error).strip().partition("\n")[0]
            outcomes[speedup] = f"could not be had ({type(error).__name__}: {reason})"
            print(f"The peer runs without {speedup}, which {outcomes[speedup]}")
            continue
        if figures is None:
            outcomes[speedup] = "ran out of memory"
        elif figures["peer_seconds"] >= best["peer_seconds"]:
            outcomes[speedup] = f"was no faster ({figures['peer_seconds']:.3g} s)"
        else:
            outcomes[speedup] = "was used"
            kept = (*kept, speedup)
            best = figures
    return best | {"peer_speedups": outcomes}
