"""Turn evaluated episodes into scores."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..env import Question
from ..policy import Trajectory
from ..rewards import RewardConfig, eager_reward, margins
from ..storage.records import Record
from ..tasks import official_scores
from .records import summarize, trajectory_record
from .significance import wilson_interval


def scored_record(trajectory: Trajectory, max_turns: int) -> Record:
    """Return an evaluated episode's record, with the reward that training would give it."""
    record = trajectory_record(trajectory) | {"free_form": trajectory.free_form}
    if margins(trajectory) and trajectory.error is None:
        if trajectory.free_form:
            # Training does not accept an answer that had to be read from free text.
            trajectory = replace(trajectory, answer=None, judged=None)
        reward = eager_reward(trajectory, RewardConfig(), max_turns)
        record["reward"] = reward.total
        record["reward_terms"] = reward.terms
    return record


def status(record: Record) -> str:
    """Return "right", "wrong", "unanswered", "error", or "unlabelled" where the answer is hidden."""
    if record["error"] is not None:
        return "error"
    if record["answer"] is None:
        return "unanswered"
    if record["question"]["answer"] is None:
        return "unlabelled"
    return "right" if record["correct"] else "wrong"


def answers_of(records: Sequence[Record]) -> dict[str, str | None]:
    return {record["question"]["id"]: record["answer"] for record in records}


def scores(questions: Sequence[Question], records: Sequence[Record], *, cite: bool) -> Record:
    """Return the figures of `results.json`. A question that failed with an error is in every denominator."""
    spans = {record["question"]["id"]: record["interval"] for record in records} if cite else None
    accepted = [record["question"]["id"] for record in records if record["judged"]]
    official = official_scores(questions, answers_of(records), spans, accepted)
    right = official["correct"]
    scored = official["scored"]
    for groups in official["breakdown"].values():
        for tally in groups.values():
            is_labelled = tally["accuracy"] is not None
            tally["interval"] = wilson_interval(tally["correct"], tally["questions"]) if is_labelled else None
    counts = Counter(map(status, records))
    return summarize(records) | {
        "accuracy": right / scored if scored else None,
        "accuracy_interval": wilson_interval(right, scored) if scored else None,
        "seconds": sum(record["seconds"] for record in records) / len(records),
        **{name: counts[name] for name in ("right", "wrong", "unanswered", "unlabelled")},
        "free_form": sum(record["free_form"] for record in records),
        "accepted_by_judge": len(accepted),
        "official": official,
    }
