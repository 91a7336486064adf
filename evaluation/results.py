"""From episodes to scores."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..env import Question
from ..env.answers import read_choice
from ..policy import Trajectory
from ..rewards import RewardConfig, eager_reward, margins
from ..tasks import official_scores
from .journal import Record
from .records import summarize, trajectory_record
from .significance import wilson_interval

_THOUGHT = re.compile(r"<think>.*?(?:</think>|$)", re.DOTALL)
_ANSWER = re.compile(r"<answer>(.*?)(?:</answer>|$)", re.DOTALL)
_TAG = re.compile(r"</?[a-z_]{2,}>")


def scored_record(trajectory: Trajectory, max_turns: int) -> Record:
    """An evaluated episode. A last reply that breaks the protocol stays invalid, but the answer in it counts."""
    extras: Record = {}
    if margins(trajectory) and trajectory.error is None:
        reward = eager_reward(trajectory, RewardConfig(), max_turns)
        extras = {"reward": reward.total, "reward_terms": reward.terms}
    if trajectory.answer is None and trajectory.error is None:
        answer = read_free_form(trajectory.turns[-1].completion.text, trajectory.question.options)
        trajectory, extras["free_form"] = replace(trajectory, answer=answer), answer is not None
    return trajectory_record(trajectory) | extras


def read_free_form(reply: str, options: Sequence[str]) -> str | None:
    """The answer that a person would read in a reply. Thoughts, summaries and calls are not answers."""
    # Some chat templates open the thought themselves, so that a reply holds only its end.
    said = _THOUGHT.sub("", reply).rpartition("</think>")[2]
    if tagged := _ANSWER.findall(said):
        said = " or ".join(dict.fromkeys(answer.strip() for answer in tagged))
    elif _TAG.search(said):
        return None
    return read_choice(said, options) if options else said.strip() or None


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


def scores(questions: Sequence[Question], records: Sequence[Record]) -> Record:
    """The figures of `results.json`. A question that failed with an error is in every denominator."""
    spans = {record["question"]["id"]: span for record in records if (span := _last_look(record))}
    official = official_scores(questions, answers_of(records), spans)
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
        "free_form": sum(record.get("free_form", False) for record in records),
        "official": official,
    }


def _last_look(record: Record) -> tuple[float, float] | None:
    """What NExT-GQA scores as the policy's evidence: the stretch from the first to the last of its latest frames."""
    looks = [turn["frame_times_s"] for turn in record["turns"] if turn["frame_times_s"]]
    return (min(looks[-1]), max(looks[-1])) if looks else None
