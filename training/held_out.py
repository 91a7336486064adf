"""Evaluation during training, which also chooses the best model."""

from collections.abc import Sequence

from ..env import Question
from ..evaluation import summarize, trajectory_record
from ..policy import SamplingConfig, roll_out
from ..storage.records import Record
from .checkpoints import save_if_best
from .models import TrainingModels
from .parts import Training
from .ranks import gather, on_first_rank, rank, rank_count
from .run import Run


def evaluate(training: Training, run: Run, step: int, questions: Sequence[Question]) -> None:
    figures = summarize(play(training.models, questions, training.config.constrain))
    numbers = {f"eval_{name}": value for name, value in figures.items() if isinstance(value, int | float)}
    training.log.evaluation(step, numbers)
    if training.config.load_best_model_at_end:
        save_if_best(training.models, run, step, figures["accuracy"])


def needs_first_evaluation(training: Training, run: Run, steps_done: int) -> bool:
    """Whether the model that this launch starts from is a candidate for the best, or missed its turn to SIGTERM."""
    if training.config.load_best_model_at_end and on_first_rank(run.best_model) is None:
        return True
    due = steps_done > 0 and training.schedule.is_due(steps_done, training.config.eval_steps)
    return due and not training.log.has_evaluation(steps_done)


def play(models: TrainingModels, questions: Sequence[Question], constrain: bool) -> list[Record]:
    """Greedy episodes. The ranks share the work, and each gets all the records."""
    if not questions:
        return []
    with models.sampling() as policy:
        played = roll_out(policy, questions[rank() :: rank_count()], SamplingConfig(constrain=constrain))
        own = [trajectory_record(trajectory) for trajectory in played]
    records = [record for part in gather(own) for record in part]
    return sorted(records, key=lambda record: record["question"]["id"])
