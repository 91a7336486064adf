"""`foveate bench`: time foveate and a peer on the same work, side by side."""

import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...env.errors import InputError, require_at_least
from ..arguments import parse

_PEERS = {"grpo": "TRL GRPOTrainer", "sft": "TRL SFTTrainer", "eval": "transformers generate"}


@dataclass(frozen=True, kw_only=True)
class Bench:
    name: Literal["grpo", "sft", "eval", "video", "count"]
    """grpo, sft, eval or video; or count, for the FLOPs and memory of the GPU's GRPO cases on any machine."""
    output_dir: str = "runs/bench"
    cases: tuple[str, ...] = ()
    """Default: all that suit this machine."""
    steps: int = 3
    """Timed steps after one of warm-up."""
    peer_steps: int | None = None
    """The same for the peer; 0 leaves it out. Default: steps."""
    peer_batch: int | None = None
    """The peer's micro-batch, to try another than the case's."""
    peer_checkpointing: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, 1, "steps", "peer_batch")
        require_at_least(self, 0, "peer_steps")


def main(argv: Sequence[str]) -> None:
    [bench] = parse("foveate bench", [Bench], argv, positional=["name"])
    out, records = Path(bench.output_dir), []
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for record in _records(bench, Path(folder)):
            records.append(record)
            (out / "results.json").write_text(json.dumps(records, indent=2) + "\n")
            print(f"{bench.name} {record['case']}: {_headline(record)}", flush=True)


def _headline(record: dict[str, Any]) -> str:
    if "pflop" in record:
        return f"{record['pflop']:.2f} PFLOP, {record['peak_gb']:.1f} GiB"
    ours, peer = record["seconds"], record["peer_seconds"]
    return f"{ours:.3g} s" + (f"; {record['peer']} {peer:.3g} s; {peer / ours:.2f}x" if peer else "")


def _records(bench: Bench, folder: Path) -> Iterator[dict[str, Any]]:
    if bench.name == "video":
        from . import video

        yield from video.run(folder, bench.steps)
        return
    available = _apart(_case_names, bench.name)
    if unknown := set(bench.cases) - set(available):
        raise InputError(f"no case {unknown.pop()!r} on this machine; choose from {', '.join(available)}")
    peer_steps = bench.steps if bench.peer_steps is None else bench.peer_steps
    for case in bench.cases or available:
        record = {"case": case, **_apart(_measure, bench, case, folder, bench.steps, None)}
        if bench.name == "count":
            yield record
            continue
        peer = {"seconds": None}
        for halvings in range(3 * bool(peer_steps)):
            if peer := _apart(_measure, bench, case, folder, peer_steps, halvings):
                break
        yield record | {"peer": _PEERS[bench.name]} | {f"peer_{key}": value for key, value in peer.items()}


def _apart(function: Any, *arguments: Any) -> Any:
    """Call in a fresh process, so that no side inherits another's memory or compiled code. Imports are shared."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = (
        "1"  # An import that looks for a GPU must not start CUDA before a fork.
    )
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__name__}.ours", f"{__name__}.peers"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def _cases(name: str) -> dict[str, Any]:
    import torch

    from .cases import CPU_CASES, GPU_CASES

    return GPU_CASES["grpo"] if name == "count" else (GPU_CASES if torch.cuda.is_available() else CPU_CASES)[name]


def _case_names(name: str) -> list[str]:
    return list(_cases(name))


def _measure(bench: Bench, name: str, folder: Path, steps: int, peer_halvings: int | None) -> dict[str, Any]:
    import torch

    from . import count, ours, peers
    from .workload import Workload

    case, function = _cases(bench.name)[name], {"eval": "evaluate"}.get(bench.name, bench.name)
    if bench.name == "count":
        return count.count_step(case.shape, folder)
    work = Workload(case.shape, folder)
    if peer_halvings is None:
        device = (
            torch.cuda.get_device_name() if work.device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
        )
        return getattr(ours, function)(work, steps) | {"device": device, "torch": str(torch.__version__)}
    batch = max(1, (bench.peer_batch or case.peer_batch) >> peer_halvings)
    try:
        return getattr(peers, function)(work, steps, batch, bench.peer_checkpointing) | {"batch": batch}
    except torch.OutOfMemoryError:
        if peer_halvings == 2:
            raise
        return {}
