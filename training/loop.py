"""The training loop of both stages. It can be interrupted at any moment, and resumes from its newest checkpoint.

`train` sets a run up and calls `run_loop`, which evaluates and saves between the steps of `take_steps`. What differs
between SFT and GRPO is in the stage (`Sft` or `Grpo`), which makes the batches and computes their loss.
"""

import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..env import Question
from ..evaluation import write_report
from ..policy.check import require_parity
from .checkpoints import checkpoint_step, resume, save_checkpoint
from .faults import catching_sigterm, disk_advice
from .gradients import accumulate_gradients, make_packs, optimizer_step
from .held_out import evaluate, needs_first_evaluation, play
from .metrics import Metrics
from .models import TrainingModels
from .parts import Training, assemble
from .ranks import (
    gather,
    on_first_rank,
    print_on_rank0,
    rank_count,
    run_on_all_ranks,
    wait_for_all_ranks,
    zero_settings,
)
from .run import Run, publish
from .schedule import Schedule
from .stage import Stage


def take_steps(training: Training, steps_done: int = 0) -> Iterator[int]:
    """Train, and yield the number of each step once it is done. The first is 1.

    A step is one update of the weights. A batch serves one step, or GRPO's `num_iterations` steps.
    """
    stage = training.stage
    schedule = training.schedule
    batches_done = steps_done // stage.updates_per_batch
    for batch_number in range(batches_done, schedule.batches):
        items = schedule.items_of(batch_number)  # These are the indices of this rank's questions or dialogues.
        steps = schedule.steps_of(batch_number)
        # In GRPO, making a batch means sampling episodes and scoring them.
        batch = stage.make_batch(batch_number, items, next_items=schedule.items_of(batch_number + 1))
        training.log.episodes(steps[0], batch.episodes)
        packs = make_packs(training, batch)  # A pack is a micro-batch.

        for step in steps:
            first_update = step == steps[0]
            # The batch's own metrics, such as its rewards, are logged only once.
            metrics = batch.metrics if first_update else Metrics()
            # The packs come back without any example whose frames cannot be read, so later updates do not try again.
            packs, unreadable = accumulate_gradients(training, batch, packs, first_update, metrics)
            training.note_unreadable(step, items, batch.unreadable | unreadable)
            metrics = metrics.over_ranks()
            stage.check(step, metrics.means())
            grad_norm = optimizer_step(training, step)
            training.log_step(step, metrics, grad_norm)
            yield step


def run_loop(
    training: Training, run: Run, steps_done: int, eval_questions: Sequence[Question], sigterm: threading.Event
) -> None:
    """Take the remaining steps, and evaluate and save between them. After SIGTERM, save and exit."""
    config = training.config
    schedule = training.schedule
    if eval_questions and needs_first_evaluation(training, run, steps_done):
        evaluate(training, run, steps_done, eval_questions)

    for step in take_steps(training, steps_done):
        # A checkpoint does not hold a batch, so the ranks stop only between two batches.
        if schedule.is_between_batches(step) and any(gather(sigterm.is_set())):
            save_checkpoint(training, run, step)
            print_on_rank0(f"Stopped by SIGTERM, and saved {run.checkpoint(step)}. The same command resumes.")
            sys.exit(128 + signal.SIGTERM)
        if eval_questions and schedule.is_due(step, config.eval_steps):
            evaluate(training, run, step, eval_questions)
        if schedule.is_due(step, config.save_steps):
            save_checkpoint(training, run, step)


def train(
    stage: Stage[Any], run: Run, eval_questions: Sequence[Question] = (), report_questions: Sequence[Question] = ()
) -> None:
    """Train, and leave the model in the run's folder. Its last episodes on `report_questions` go into the report."""
    schedule = Schedule.of(stage)
    sigterm = threading.Event()
    wait_for_all_ranks()  # Every rank must have looked at the folder before the first one writes to it.
    try:
        with catching_sigterm(sigterm), disk_advice(run.folder):
            checkpoint = on_first_rank(lambda: run.claim(stage.models.fingerprint, rank_count()))
            steps_done = checkpoint_step(checkpoint, run, schedule) if checkpoint else 0
            if steps_done < schedule.steps:  # Otherwise the run was interrupted after its last checkpoint.
                if stage.config.check and stage.models.lm.device.type == "cuda":
                    run_on_all_ranks(lambda: _check_fast_path(stage.models))
                with assemble(stage) as training:  # `training` holds the stage, its optimizer and its log.
                    history = resume(training, checkpoint) if checkpoint else []
                    training.log.start(steps_done, history, run.settings)
                    run_loop(training, run, steps_done, eval_questions, sigterm)
                    training.log.speed(schedule.steps)
                    last_episodes = play(stage.models, report_questions, stage.config.constrain)
                    training.log.episodes(schedule.steps, last_episodes)
            on_first_rank(lambda: _publish(run, run.checkpoint(schedule.steps)))
    finally:
        run.lock.release()
    # A run that SIGTERM meets in its last step is finished first, but `foveate train` must not start another phase.
    if any(gather(sigterm.is_set())):
        sys.exit(128 + signal.SIGTERM)


def _check_fast_path(models: TrainingModels) -> None:
    """Stop if the engine's results on this GPU differ from those of plain transformers."""
    zero = zero_settings()
    will_be_sharded = zero is not None and zero["stage"] == 3  # Under ZeRO-3 no update runs the compiled layers.
    with models.sampling() as policy:
        require_parity(policy, trained=None if will_be_sharded else models.lm)


def _publish(run: Run, last: Path) -> None:
    """Write the report, and copy the best model, or else the last one, to the top of the run's folder."""
    best = run.best_model()
    try:
        write_report(run.folder)
    finally:  # The model comes last, because it marks the run as finished.
        publish(best.folder if best else last, run.folder)
    if best:
        print_on_rank0(f"The best model is that of step {best.step}, with an eval_accuracy of {best.accuracy:.3g}.")
    print_on_rank0(f"The model is in {run.folder}, beside its report.html.")
