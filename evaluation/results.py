"""From episodes to scores."""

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
    """An evaluated episode, with the reward that training would give it, which is none for a free-form answer."""
    record = trajectory_record(trajectory) | {"free_form": trajectory.free_form}
    if margins(trajectory) and trajectory.error is None:
        strict = replace(trajectory, answer=None, judged=None) if trajectory.free_form else trajectory
        reward = eager_reward(strict, RewardConfig(), max_turns)
        record |= {"reward": reward.total, "reward_terms": reward.terms}
    return record


def status(record: Record) -> str:
    """right, wrong, unanswered, error, or unlabelled where the answer is hidden."""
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
    """The figures of `results.json`. A question that failed with an error is in every denominator."""
    spans = {record["question"]["id"]: record["interval"] for record in records} if cite else None
    accepted = [record["question"]["id"] for record in records if record["judged"]]
    official = official_scores(questions, answers_of(records), spans, accepted)
    right, scored = official["correct"], official["scored"]
    for groups in official["breakdown"].values():
        for tally in groups.values():
            known = tally["accuracy"] is not None
            tally["interval"] = wilson_interval(tally["correct"], tally["questions"]) if known else None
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
