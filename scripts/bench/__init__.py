"""`foveate bench`: time foveate and a peer on the same work, side by side."""

import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ...errors import InputError
from ...settings import Count, Natural, Settings
from ..arguments import parse

_PEERS = {"grpo": "TRL GRPOTrainer", "sft": "TRL SFTTrainer", "evaluate": "transformers generate"}


@dataclass(frozen=True, kw_only=True)
class Bench(Settings):
    name: Literal["all", "grpo", "sft", "eval", "video", "scaling", "count"]
    """grpo, sft, eval or video, each against a peer; all, for those four; scaling, for growth in time and memory; or
    count, for the FLOPs and memory of the GPU's GRPO cases, on any machine."""
    output_dir: str = "runs/bench"
    cases: tuple[str, ...] = ()
    """Default: all that suit this machine."""
    steps: Count | None = None
    """Timed steps after one of warm-up. Default: 3."""
    peer_steps: Natural | None = None
    """The same for the peer; 0 leaves it out. Default: steps."""
    peer_batch: Count | None = None
    """The peer's micro-batch. Default: the fastest of a few, with and without checkpointing."""
    peer_checkpointing: bool = False
    """Whether the peer recomputes its layers at that micro-batch."""


def main(argv: Sequence[str]) -> None:
    [bench] = parse("foveate bench", [Bench], argv, positional=["name"])
    out, records = Path(bench.output_dir), []
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in ["grpo", "sft", "eval", "video"] if bench.name == "all" else [bench.name]:
            for record in _records(bench, name, Path(folder)):
                records.append(
                    {"format_version": 1, "bench": name, "seconds": None, "peer": None, "peer_seconds": None}
                )
                records[-1] |= record
                (out / "results.json").write_text(json.dumps(records, indent=2) + "\n")
                print(f"{name} {record['case']}: {_headline(records[-1])}", flush=True)


def _headline(record: dict[str, Any]) -> str:
    if "pflop" in record:
        return f"{record['pflop']:.2f} PFLOP, {record['peak_gb']:.1f} GiB"
    ours, peer = record["seconds"], record["peer_seconds"]
    return f"{ours:.3g} s" + (f"; {record['peer']} {peer:.3g} s; {peer / ours:.2f}x" if peer else "")


def _records(bench: Bench, name: str, folder: Path) -> Iterator[dict[str, Any]]:
    if name == "video":
        from . import video

        yield from video.run(folder, bench.steps or 3)
        return
    available = _apart(_peer_settings, name)
    if unknown := set(bench.cases) - set(available):
        raise InputError(f"{name} has no case {unknown.pop()!r} on this machine; choose from {', '.join(available)}")
    for case in bench.cases or available:
        record = {"case": case} | _apart(_ours, bench, name, case, folder)
        if available[case] and bench.peer_steps != 0:
            settings = [(bench.peer_batch, bench.peer_checkpointing)] if bench.peer_batch else available[case]
            record |= _best_peer(partial(_apart, _peer, name, case, folder), settings, bench.peer_steps or bench.steps)
        yield record


def _best_peer(run: Callable[..., Any], settings: Sequence[tuple[int, bool]], steps: int | None) -> dict[str, Any]:
    """Try each setting for one step, and time the fastest in full."""
    if len(settings) > 1:
        trials = {setting: trial["peer_seconds"] for setting in settings if (trial := run(1, setting))}
        settings = sorted(trials, key=trials.__getitem__)
    for setting in settings:
        if figures := run(steps, setting):
            return figures
    print("The peer ran out of memory; try a smaller --peer_batch, with --peer_checkpointing")
    return {}


def _apart(function: Any, *arguments: Any) -> Any:
    """Call in a fresh process, so that no side inherits another's memory or compiled code. Imports are shared."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # An import that looks for a GPU must not start CUDA.
    # With several in sight, TRL would spread its batch over them.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__name__}.ours", f"{__name__}.peers"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def _cases(name: str) -> dict[str, Any]:
    import torch

    from .cases import CPU_CASES, GPU_CASES

    return (GPU_CASES if torch.cuda.is_available() else CPU_CASES)[name]


def _peer_settings(name: str) -> dict[str, Sequence[tuple[int, bool]]]:
    return {case_name: case.peer_settings for case_name, case in _cases(name).items()}


def _ours(bench: Bench, name: str, case_name: str, folder: Path) -> dict[str, Any]:
    import torch

    from . import count, ours
    from .workload import Workload

    case = _cases(name)[case_name]
    if case.job == "count":
        return count.count_step(case.shape, folder)
    work = Workload(case.shape, folder)
    device = torch.cuda.get_device_name() if work.device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    return getattr(ours, case.job)(work, bench.steps or case.steps) | {
        "device": device,
        "torch": str(torch.__version__),
    }


def _peer(
    name: str, case_name: str, folder: Path, steps: int | None, setting: tuple[int, bool]
) -> dict[str, Any] | None:
    """None if the peer runs out of memory. It has the whole card, whatever limit the case sets for us."""
    import torch

    from . import peers
    from .workload import Workload

    case = _cases(name)[case_name]
    work = Workload(replace(case.shape, memory_gb=None), folder)
    try:
        figures = getattr(peers, case.job)(work, steps or case.steps, *setting)
    except torch.OutOfMemoryError:
        return None
    figures |= {"batch": setting[0], "checkpointing": setting[1]}
    return {"peer": _PEERS[case.job]} | {f"peer_{key}": value for key, value in figures.items()}
