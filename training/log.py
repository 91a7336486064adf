"""What a run shows and keeps: a progress bar, `metrics.jsonl`, `trajectories.jsonl`, `skipped.jsonl` and trackers."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import printable
from ..progress import ticking
from ..storage.records import Record, append_records, read_records, write_records
from .config import TrainConfig
from .faults import Fault
from .metrics import Metrics
from .ranks import print_on_rank0, rank
from .run import METRICS, SKIPPED
from .tracking import Trackers

_TRAJECTORIES = "trajectories.jsonl"
_ON_THE_BAR = ("loss", "reward", "accuracy", "turns", "frames", "invalid_rate", "kl")


class Log:
    """Every rank keeps the history, and the first one writes it."""

    def __init__(self, config: TrainConfig, steps: int) -> None:
        self.folder = Path(config.output_dir).expanduser()
        self.history: list[Record] = []
        """The lines of `metrics.jsonl`."""
        self._pending = _Pending()
        self._named_errors: set[str] = set()
        self._steps = steps
        self._steps_before = 0
        self._started_s = time.perf_counter()
        self._bar: tqdm[Any] = tqdm(disable=True)
        self._showing_bar = ExitStack()
        self._trackers = Trackers()

    def start(self, steps_done: int, history: Sequence[Record], settings: Mapping[str, Any]) -> None:
        """Show the bar, start the trackers, and drop what an interrupted launch logged after its last checkpoint."""
        self.history = [_finite(entry) for entry in history]
        self._steps_before = steps_done
        if rank() > 0:
            return
        write_records(self.folder / METRICS, self.history)
        for path in (self.folder / _TRAJECTORIES, self.folder / SKIPPED):
            if path.exists():
                write_records(path, [record for record in read_records(path) if record["step"] <= steps_done])
        self._named_errors = {Fault.from_record(record).message for record in read_records(self.folder / SKIPPED)}
        self._trackers.start(self.folder, settings)
        bar = tqdm(initial=steps_done, total=self._steps, unit="step", dynamic_ncols=True, mininterval=1)
        self._bar = self._showing_bar.enter_context(bar)
        self._showing_bar.enter_context(ticking(bar))

    def close(self) -> None:
        self._showing_bar.close()
        self._trackers.finish()

    def announce(self, text: str) -> None:
        """Put `text` before the bar when that is next drawn. It writes nothing, so a signal handler may call it."""
        self._bar.set_description(text, refresh=False)

    def step(self, metrics: Metrics, seconds: Mapping[str, float]) -> None:
        """Take a step's metrics over all ranks, and this rank's seconds in each phase."""
        self._pending.add(metrics, seconds)
        self._bar.update()

    def training(self, step: int, latest: Mapping[str, float]) -> None:
        """Write the means over the steps since the last line, together with `latest`. Every rank must call it."""
        values = self._pending.means() | dict(latest)
        self._pending = _Pending()
        self._write(step, values)
        self._bar.set_postfix({name: f"{values[name]:.3g}" for name in _ON_THE_BAR if name in values}, refresh=False)

    def evaluation(self, step: int, values: Mapping[str, float], errors: Mapping[str, str]) -> None:
        """`errors` are those of the held-out questions, by their id."""
        for question_id, error in errors.items():
            if error not in self._named_errors:
                self._named_errors.add(error)
                print_on_rank0(printable(f"Held-out question {question_id} counts as wrong: {error}"))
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

    def faults(self, step: int, faults: Sequence[Fault]) -> None:
        """Name each error once, however many questions share it and however often they come again."""
        for fault in faults:
            if fault.message not in self._named_errors:
                self._named_errors.add(fault.message)
                print_on_rank0(f"Skipping {printable(fault.message)}")
                self._append(SKIPPED, [{"step": step} | asdict(fault)])

    def _write(self, step: int, values: Mapping[str, float]) -> None:
        entry = _finite({**values, "step": step})
        self.history.append(entry)
        self._append(METRICS, [entry])
        self._trackers.log(step, values)

    def _append(self, name: str, records: Sequence[Record]) -> None:
        if rank() == 0:
            append_records(self.folder / name, records)


class _Pending:
    """The steps since the last line of `metrics.jsonl`."""

    def __init__(self) -> None:
        self._steps = 0
        self._metrics = Metrics()
        self._seconds: dict[str, float] = defaultdict(float)

    def add(self, metrics: Metrics, seconds: Mapping[str, float]) -> None:
        self._steps += 1
        self._metrics.include(metrics)
        for phase, spent in seconds.items():
            self._seconds[phase] += spent

    def means(self) -> dict[str, float]:
        times = Metrics()
        for phase, spent in self._seconds.items():
            times.add(f"time/{phase}", spent, self._steps)
        return self._metrics.means() | times.over_ranks().means()


def _finite(entry: Record) -> Record:
    """JSON has no NaN, so a value that is not finite becomes None."""
    return {name: value if value is not None and math.isfinite(value) else None for name, value in entry.items()}
