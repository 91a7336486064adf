"""Evaluation during training, which also chooses the best model. Its scores are those of `foveate eval`."""

from collections.abc import Callable, Sequence

from ..env import Question
from ..evaluation import scored_episodes, summarize
from ..policy import SamplingConfig
from ..storage.records import Record
from .checkpoints import save_if_best
from .models import TrainingModels
from .parts import Training
from .ranks import gather, on_first_rank, rank, rank_count
from .run import Run
from .stopping import StopSignals


def evaluate(training: Training, run: Run, step: int, questions: Sequence[Question], signals: StopSignals) -> bool:
    """Score the model, and keep it if it is the best so far. False if a signal has put that off."""
    can_resume_here = training.schedule.is_between_batches(step)
    records = play(
        training.models, questions, training.config.constrain, lambda: can_resume_here and signals.received is not None
    )
    training.models.policy.stopwatch.take()  # These seconds belong to no step.
    if len(records) < len(questions):
        return False
    figures = summarize(records)
    numbers = {f"eval_{name}": value for name, value in figures.items() if isinstance(value, int | float)}
    training.log.evaluation(step, numbers, {each["question"]["id"]: each["error"] for each in records if each["error"]})
    save_if_best(training.models, run, step, figures["accuracy"])
    return True


def needs_first_evaluation(training: Training, run: Run, steps_done: int) -> bool:
    """Whether the model that this launch starts from is a candidate for the best, or missed its turn to a signal."""
    if training.config.load_best_model_at_end and (steps_done == 0 or on_first_rank(run.best_model) is None):
        return True
    due = steps_done > 0 and training.schedule.is_due(steps_done, training.config.eval_steps)
    return due and not training.log.has_evaluation(steps_done)


def play(
    models: TrainingModels, questions: Sequence[Question], constrain: bool, gives_up: Callable[[], bool] = lambda: False
) -> list[Record]:
    """Greedy episodes, until `gives_up`. The ranks share the work, and each gets all the records."""
    if not questions:
        return []
    own = []
    with models.sampling() as policy:
        episodes = scored_episodes(policy, questions[rank() :: rank_count()], SamplingConfig(constrain=constrain))
        while not gives_up() and (record := next(episodes, None)):
            own.append(record)
        del episodes  # That closes them, while the policy still has its weights.
    records = [record for part in gather(own) for record in part]
    return sorted(records, key=lambda record: record["question"]["id"])
