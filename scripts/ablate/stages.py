"""Run many of our commands side by side, each in a process of its own and after the one whose model it takes."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from tqdm import tqdm

from ...errors import InputError, printable
from ...files import write_atomically
from ...process import usable_cores
from ...progress import progress
from ...storage.folder import without_url_keys

_POLL_S = 0.1


@dataclass(frozen=True, eq=False)
class Stage:
    """One run of one of our commands."""

    command: str
    settings: dict[str, Any]
    after: "Stage | None" = None
    """The stage that must succeed before this one starts."""

    @property
    def folder(self) -> Path:
        return Path(self.settings["output_dir"])

    def start(self, gpus: list[str], threads: int, launch_config: str | None) -> subprocess.Popen[bytes]:
        """Start the command. Its settings and its log are written beside its folder."""
        config = Path(f"{self.folder}.yaml")
        config.parent.mkdir(parents=True, exist_ok=True)
        saved = without_url_keys(self.settings)
        write_atomically(config, yaml.safe_dump(saved, sort_keys=False))

        command = [sys.executable]
        if launch_config:
            command += ["-m", "accelerate.commands.launch", "--config_file", launch_config]
            command += ["--main_process_port", "0"]  # Port 0 is any free one, so that jobs do not collide.
            if gpus:
                command += ["--num_processes", str(len(gpus))]
        command += ["-m", "foveate.scripts.cli", self.command, "--config", str(config)]
        for key, url in self.settings.items():
            if url != saved[key]:  # The file lacks this URL's key.
                command += [f"--{key}", url]

        environment = dict(os.environ)
        environment.setdefault("OMP_NUM_THREADS", str(threads))
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        with open(f"{self.folder}.log", "ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=environment)


class _Job(NamedTuple):
    process: subprocess.Popen[bytes]
    gpus: list[str]


def run_stages(
    stages: Sequence[Stage], jobs: int, launch_config: str | None, *, use_cpu: bool, skip: Callable[[Stage], bool]
) -> set[Stage]:
    """Run the stages, `jobs` at a time, and return those that failed or whose predecessor did.

    Every command resumes from what its folder holds. A stage for which `skip` is true counts as a success.
    """
    gpus = [] if use_cpu else _visible_gpus()
    if 0 < len(gpus) < jobs:
        raise InputError(f"jobs is {jobs}, and each needs a GPU of its own; there are {len(gpus)}")
    queue = _Queue(stages, gpu_shares=[gpus[job::jobs] for job in range(jobs)])
    threads = max(1, usable_cores() // jobs)
    # SIGTERM is turned into an exception, so that the running stages are stopped below.
    previous_handler = signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        for ended in progress(range(1, len(stages) + 1), "Running", "stage"):
            while len(queue.succeeded) < ended:
                queue.start_ready(threads, launch_config, skip)
                time.sleep(_POLL_S)
                queue.collect_finished()
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        queue.stop_running()
    return {stage for stage in stages if not queue.succeeded[stage]}


class _Queue:
    """Keeps track of which stages wait, run and have ended, and of which GPUs are free."""

    def __init__(self, stages: Sequence[Stage], gpu_shares: list[list[str]]) -> None:
        self.waiting = list(stages)
        self.running: dict[Stage, _Job] = {}
        self.succeeded: dict[Stage, bool] = {}  # Every stage that has ended is a key.
        self._total = len(stages)
        self._free_shares = gpu_shares  # There is one list of GPUs for each job. On a CPU the lists are empty.

    def start_ready(self, threads: int, launch_config: str | None, skip: Callable[[Stage], bool]) -> None:
        """Start the stages whose predecessor has ended, as far as there are free jobs."""
        ready = [stage for stage in self.waiting if stage.after is None or stage.after in self.succeeded]
        for stage in ready:
            if stage.after is not None and not self.succeeded[stage.after]:
                self.succeeded[stage] = False
            elif not self._free_shares:
                continue
            elif skip(stage):
                self.succeeded[stage] = True
            else:
                gpus = self._free_shares.pop()
                self.running[stage] = _Job(stage.start(gpus, threads, launch_config), gpus)
            self.waiting.remove(stage)

    def collect_finished(self) -> None:
        finished = [stage for stage, job in self.running.items() if job.process.poll() is not None]
        for stage in finished:
            job = self.running.pop(stage)
            self._free_shares.append(job.gpus)
            succeeded = job.process.returncode == 0
            self.succeeded[stage] = succeeded
            outcome = "done" if succeeded else f"failed; see {stage.folder}.log"
            tqdm.write(printable(f"{len(self.succeeded)}/{self._total} {stage.folder}: {outcome}"))
            sys.stdout.flush()
            if succeeded:
                # The final model is all that later stages need, and dozens of optimizer states would fill a disk.
                for checkpoint in stage.folder.glob("checkpoint-*"):
                    shutil.rmtree(checkpoint)

    def stop_running(self) -> None:
        for job in self.running.values():
            job.process.terminate()  # Training saves a checkpoint, and then stops.
        for job in self.running.values():
            job.process.wait()


def _exit_on_signal(number: int, _frame: object) -> None:
    sys.exit(128 + number)  # This is the status that a shell reports for a process that the signal killed.


def _visible_gpus() -> list[str]:
    """Return the names by which CUDA_VISIBLE_DEVICES selects each GPU that this process can use."""
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [str(index) for index in range(count)]
    return visible.split(",")[:count]
