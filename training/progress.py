"""What a run shows and keeps: a progress bar, `metrics.jsonl`, `trajectories.jsonl` and `skipped.jsonl`."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback

from ..storage.records import Record, json_lines, read_records, write_atomically

_SHOWN = ("loss", "reward", "accuracy", "turns", "frames", "invalid_rate", "kl")


class Progress(TrainerCallback):
    """Only the first rank has one."""

    bar: "tqdm[Any]"

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def append(self, name: str, records: Sequence[Record]) -> None:
        with (self.folder / name).open("a", encoding="utf-8") as file:
            file.write(json_lines(records))

    def say(self, message: str) -> None:
        tqdm.write(message, sys.stderr)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # After a resume, the steps since the checkpoint will be logged again.
        write_atomically(self.folder / "metrics.jsonl", json_lines(map(_finite, state.log_history)))
        for path in (self.folder / "trajectories.jsonl", self.folder / "skipped.jsonl"):
            if path.exists():
                write_atomically(path, json_lines(r for r in read_records(path) if r["step"] <= state.global_step))
        self.bar = tqdm(
            initial=state.global_step, total=state.max_steps, unit="step", dynamic_ncols=True, mininterval=1
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        self.append("metrics.jsonl", [_finite(state.log_history[-1])])
        if "loss" in logs:
            self.bar.set_postfix({name: f"{logs[name]:.3g}" for name in _SHOWN if name in logs}, refresh=False)
        elif evaluated := [f"{name} {value:.3g}" for name, value in logs.items() if name.startswith("eval_")]:
            self.bar.write(f"step {state.global_step}: {', '.join(evaluated)}")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()


def _finite(entry: Record) -> Record:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in entry.items()}
