"""Trajectories as they are stored, and the figures that sum them up."""

from collections.abc import Sequence
from typing import Any

from ..policy import Trajectory
from ..rewards import margins
from ..storage.records import FORMAT_VERSION
from ..tasks import question_record


def trajectory_record(trajectory: Trajectory) -> dict[str, Any]:
    """One line of `trajectories.jsonl`."""
    turn_margins = margins(trajectory) or [None] * len(trajectory.turns)
    turns = [
        {
            "frame_times_s": turn.frame_times_s,
            "frame_regions": list(turn.frame_regions) if any(turn.frame_regions) else None,
            "observer_replies": list(turn.observer_replies),
            "reply": turn.completion.text,
            "outcome": turn.outcome,
            "valid": turn.valid,
            "memory": turn.memory,
            "margin": margin,
            "prompt_tokens": turn.completion.prompt_tokens,
            "reply_tokens": turn.completion.reply_tokens,
        }
        for turn, margin in zip(trajectory.turns, turn_margins)
    ]
    return {
        "format_version": FORMAT_VERSION,
        "question": question_record(trajectory.question),
        "answer": trajectory.answer,
        "correct": trajectory.correct,
        "judged": trajectory.judged,
        "interval": trajectory.interval,
        "looked_inside": trajectory.looked_inside,
        "error": trajectory.error,
        "frames": trajectory.frames,
        "duration_s": trajectory.duration_s,
        "tokens": dict(trajectory.tokens),
        "turns": turns,
    }


def summarize(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Every question counts towards accuracy, also one that failed with an error."""
    turns = [turn for record in records for turn in record["turns"]]
    labelled = [record for record in records if record["question"]["answer"] is not None]
    looks = [looked for record in records if (looked := record.get("looked_inside")) is not None]
    return {
        "accuracy": sum(record["correct"] for record in labelled) / len(labelled) if labelled else None,
        "questions": len(records),
        "errors": sum(record["error"] is not None for record in records),
        "frames": sum(record["frames"] for record in records) / len(records),
        "turns": len(turns) / len(records),
        "looked_inside": sum(looks) / len(looks) if looks else None,
        "invalid_rate": sum(not turn["valid"] for turn in turns) / max(len(turns), 1),
        "tokens": sum(sum(record["tokens"].values()) for record in records) / len(records),
    }
