"""Training that can be interrupted at any moment, and goes on from its newest checkpoint."""

import shutil
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainerCallback, TrainerControl, TrainerState
from transformers.trainer_utils import SaveStrategy

from ..env import Question
from ..errors import InputError
from ..evaluation import write_report
from ..storage.records import read_record
from .checkpoints import load_masters, save_masters, save_model
from .faults import catching_sigterm, disk_advice
from .ranks import gather, on_first_rank, rank, rank_count
from .run import MANIFEST, TRAINER_STATE, Run
from .tracking import start_wandb
from .trainer import PackedTrainer


class Preemption(TrainerCallback):
    """After SIGTERM on any rank, all of them save and stop at the end of the batch."""

    def __init__(self, steps_per_batch: int) -> None:
        self.steps_per_batch, self.received = steps_per_batch, threading.Event()

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        at_boundary = state.global_step % self.steps_per_batch == 0
        if at_boundary and not control.should_training_stop and any(gather(self.received.is_set())):
            control.should_save, control.should_training_stop, control.should_evaluate = True, True, False


class ResumableTrainer(PackedTrainer):
    """Data order and sampling follow from the seed and the step, so the masters are all that a checkpoint needs."""

    run: Run

    def fit(self, run: Run | None = None, shown: Sequence[Question] = ()) -> None:
        """Train, and leave the model in `output_dir`. The final policy's episodes on `shown` go into the report."""
        self.run = run = run or Run(asdict(self.config))
        self.add_callback(preemption := Preemption(self.steps_per_batch))
        try:
            with disk_advice(run.folder):
                checkpoint = on_first_rank(lambda: run.claim(self.models.fingerprint, rank_count()))
                if checkpoint is None or not self._is_last(checkpoint):
                    with catching_sigterm(preemption.received):
                        self._train_from(checkpoint)
                    checkpoint = run.folder / f"checkpoint-{self.state.global_step}"
                    if self.state.global_step < self.state.max_steps:
                        self.say(f"Stopped by SIGTERM, and saved {checkpoint}. The same command goes on from there.")
                        sys.exit(128 + signal.SIGTERM)
                    self.keep_episodes(self.play(shown) if shown else [], self.state.global_step)
                on_first_rank(lambda: self._finish(checkpoint))
                self.say(f"The model is in {run.folder}, beside its report.html.")
        finally:
            run.lock.release()
            if self.wandb:
                self.wandb.finish()

    def _train_from(self, checkpoint: Path | None) -> None:
        self.args.save_strategy = SaveStrategy.STEPS
        if "wandb" in self.config.report_to and rank() == 0:
            self.wandb = start_wandb(self.run)
        if checkpoint:
            self.say(f"Going on from {checkpoint}")
            self.watch.failed = set(read_record(checkpoint / MANIFEST)["skipped_videos"])
        self.train(resume_from_checkpoint=checkpoint and str(checkpoint))

    def _finish(self, checkpoint: Path) -> None:
        try:
            write_report(self.run.folder)
        finally:  # Last, because it marks the run as finished.
            self.run.publish(checkpoint)

    def _is_last(self, checkpoint: Path) -> bool:
        step = read_record(checkpoint / MANIFEST)["step"]
        steps = self.set_initial_training_values(self.args, self.get_train_dataloader())[-1]
        if step >= steps and checkpoint.parent != self.run.folder:
            raise InputError(f"{checkpoint} is past the end of this run, step {steps}; raise max_steps")
        if step < steps and step % self.steps_per_batch:
            raise InputError(f"{checkpoint} lies within a batch; num_iterations must divide {step}")
        return step >= steps

    def _save_checkpoint(self, *_: Any, **__: Any) -> None:
        run, step = self.run, self.state.global_step
        facts = {"updates": self.masters.updates, "skipped_videos": sorted(self.watch.failed)}
        # An embedding's last bit depends on the batch that it was encoded in, and a resumed run has no cache.
        self.models.policy.frame_loader.clear()
        try:
            save_model(self.models, run.draft)
            save_masters(self.masters, run.draft)
            on_first_rank(lambda: self.state.save_to_json(str(run.draft / TRAINER_STATE)))
            on_first_rank(lambda: run.commit(step, facts, self.config.save_total_limit))
        except Exception as error:  # Each library has a class of its own for a full disk.
            shutil.rmtree(run.draft, ignore_errors=True)
            raise InputError(
                f"cannot save step {step} in {run.folder}: {error}. Earlier checkpoints are whole. If the disk is "
                "full, free some space; the same command goes on from the newest."
            ) from error

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        assert checkpoint and self.optimizer and isinstance(self.lr_scheduler, LambdaLR)
        load_masters(self.masters, Path(checkpoint))
        self.state.compute_steps(self.args, self.state.max_steps)  # This launch's intervals, not the checkpoint's.
        self.lr_scheduler.last_epoch = self.state.global_step - 1
        self.optimizer.step()  # It has no weights; the scheduler warns unless it has stepped.
        self.lr_scheduler.step()

    def _load_from_checkpoint(self, *_: Any, **__: Any) -> None:
        """The masters hold every trained weight, in fp32 and free of renamed keys."""

    def _load_rng_state(self, *_: Any, **__: Any) -> None:
        """Nothing draws from a global generator."""
