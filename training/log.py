"""What a run shows and keeps: a progress bar, `metrics.jsonl`, `trajectories.jsonl`, `skipped.jsonl` and trackers."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..storage.records import Record, json_lines, read_records, write_atomically
from .config import TrainConfig
from .metrics import Metrics
from .ranks import print_on_rank0, rank
from .run import METRICS
from .tracking import Trackers

_TRAJECTORIES = "trajectories.jsonl"
_SKIPPED = "skipped.jsonl"
_ON_THE_BAR = ("loss", "reward", "accuracy", "turns", "frames", "invalid_rate", "kl")


class Log:
    """Every rank keeps the history, and the first one writes it."""

    def __init__(self, config: TrainConfig, steps: int) -> None:
        self.folder = Path(config.output_dir).expanduser()
        self.history: list[Record] = []
        """The lines of `metrics.jsonl`."""
        self.pending = Metrics()
        """The metrics of the steps since the last line."""
        self._steps = steps
        self._steps_before = 0
        self._started_s = time.perf_counter()
        self._bar: tqdm[Any] = tqdm(disable=True)
        self._trackers = Trackers()

    def start(self, steps_done: int, history: Sequence[Record], settings: Mapping[str, Any]) -> None:
        """Show the bar, start the trackers, and drop what an interrupted launch logged after its last checkpoint."""
        self.history = [_finite(entry) for entry in history]
        self._steps_before = steps_done
        if rank() > 0:
            return
        write_atomically(self.folder / METRICS, json_lines(self.history))
        for path in (self.folder / _TRAJECTORIES, self.folder / _SKIPPED):
            if path.exists():
                kept = [record for record in read_records(path) if record["step"] <= steps_done]
                write_atomically(path, json_lines(kept))
        self._trackers.start(self.folder, settings)
        self._bar = tqdm(initial=steps_done, total=self._steps, unit="step", dynamic_ncols=True, mininterval=1)

    def close(self) -> None:
        self._bar.close()
        self._trackers.finish()

    def advance(self) -> None:
        self._bar.update()

    def training(self, step: int, latest: Mapping[str, float]) -> None:
        """Write the means of the pending metrics, together with `latest`."""
        values = self.pending.means() | dict(latest)
        self.pending = Metrics()
        self._write(step, values)
        self._bar.set_postfix({name: f"{values[name]:.3g}" for name in _ON_THE_BAR if name in values}, refresh=False)

    def evaluation(self, step: int, values: Mapping[str, float]) -> None:
        self._write(step, values)
        if rank() == 0:
            tqdm.write(f"step {step}: " + ", ".join(f"{name} {value:.3g}" for name, value in values.items()))

    def has_evaluation(self, step: int) -> bool:
        return any(entry["step"] == step and "eval_accuracy" in entry for entry in self.history)

    def speed(self, step: int) -> None:
        """The last line, which times this launch."""
        seconds = time.perf_counter() - self._started_s
        self._write(step, {"train_runtime": seconds, "train_steps_per_second": (step - self._steps_before) / seconds})

    def episodes(self, step: int, records: Sequence[Record]) -> None:
        """Keep the first rank's `records` as a sample of what the policy did."""
        if records:
            numbered = [{"step": step, "episode": 0} | record for record in records]
            self._append(_TRAJECTORIES, numbered)
            self._trackers.log_episodes(step, numbered)

    def skipped_video(self, step: int, path: str, error: str) -> None:
        print_on_rank0(f"Skipping a video: {error}")
        self._append(_SKIPPED, [{"step": step, "video_path": path, "error": error}])

    def _write(self, step: int, values: Mapping[str, float]) -> None:
        entry = _finite({**values, "step": step})
        self.history.append(entry)
        self._append(METRICS, [entry])
        self._trackers.log(step, values)

    def _append(self, name: str, records: Sequence[Record]) -> None:
        if rank() == 0:
            with (self.folder / name).open("a", encoding="utf-8") as file:
                file.write(json_lines(records))


def _finite(entry: Record) -> Record:
    """JSON has no NaN, so a value that is not finite becomes None."""
    return {name: value if value is not None and math.isfinite(value) else None for name, value in entry.items()}
