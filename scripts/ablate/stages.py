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
from typing import Any

import yaml

from ...errors import InputError
from ...process import usable_cores


@dataclass(frozen=True, eq=False)
class Stage:
    command: str
    settings: dict[str, Any]
    after: "Stage | None" = None

    @property
    def folder(self) -> Path:
        return Path(self.settings["output_dir"])

    def start(self, gpus: list[str], threads: int, launch_config: str | None) -> subprocess.Popen[bytes]:
        """Its settings and its log lie beside its folder."""
        config, launcher = Path(f"{self.folder}.yaml"), []
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(yaml.safe_dump(self.settings, sort_keys=False), encoding="utf-8")
        if launch_config:
            launcher = ["-m", "accelerate.commands.launch", "--config_file", launch_config]
            launcher += ["--main_process_port", "0", *["--num_processes", str(len(gpus))] * bool(gpus)]
        command = [sys.executable, *launcher, "-m", "foveate.scripts.cli", self.command, "--config", str(config)]
        environment = {"OMP_NUM_THREADS": str(threads), **os.environ, "CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        with open(f"{self.folder}.log", "ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=environment)


def run_stages(
    stages: Sequence[Stage], jobs: int, launch_config: str | None, *, use_cpu: bool, skip: Callable[[Stage], bool]
) -> set[Stage]:
    """Return the stages that failed, or whose predecessor did. Every command continues what its folder holds."""
    gpus = [] if use_cpu else _visible_gpus()
    if 0 < len(gpus) < jobs:
        raise InputError(f"jobs is {jobs}, and each needs a GPU of its own; there are {len(gpus)}")
    idle, threads = [gpus[job::jobs] for job in range(jobs)], max(1, usable_cores() // jobs)
    waiting, running, succeeded = list(stages), {}, {}
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        while waiting or running:
            for stage in [stage for stage in waiting if stage.after is None or stage.after in succeeded]:
                if not succeeded.get(stage.after, True):
                    succeeded[stage] = False
                elif not idle:
                    continue
                elif skip(stage):
                    succeeded[stage] = True
                else:
                    running[stage] = stage.start(idle[-1], threads, launch_config), idle.pop()
                waiting.remove(stage)
            time.sleep(0.1)
            for stage in [stage for stage, (process, _) in running.items() if process.poll() is not None]:
                process, share = running.pop(stage)
                idle.append(share)
                succeeded[stage] = process.returncode == 0
                outcome = "done" if succeeded[stage] else f"failed; see {stage.folder}.log"
                print(f"{len(succeeded)}/{len(stages)} {stage.folder}: {outcome}", flush=True)
                # The final model is all that later stages need, and dozens of optimizer states would fill a disk.
                for checkpoint in stage.folder.glob("checkpoint-*") if succeeded[stage] else ():
                    shutil.rmtree(checkpoint)
    finally:
        signal.signal(signal.SIGTERM, before)
        for process, _ in running.values():
            process.terminate()  # Training saves a checkpoint, and then stops.
        for process, _ in running.values():
            process.wait()
    return {stage for stage in stages if not succeeded[stage]}


def _visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
