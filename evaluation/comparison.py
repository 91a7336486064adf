"""Evaluations side by side, question by question."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..storage.records import Record, read_record, read_records
from .records import summarize
from .significance import mcnemar_p, wilson_interval


def compare(folders: Sequence[str | Path]) -> list[Record]:
    """One row for each run, over the labelled questions that all of them have. Each is tested against the first."""
    runs = [_read_run(Path(folder)) for folder in folders]
    shared = [key for key in runs[0] if all(key in run for run in runs)]
    if not shared:
        raise InputError(
            f"{', '.join(map(str, folders))} share no question with a known answer; evaluate them on the same file"
        )
    rows = []
    for folder, run in zip(folders, runs):
        records = [run[key] for key in shared]
        changes = [run[key]["correct"] - runs[0][key]["correct"] for key in shared]
        wins, losses = changes.count(1), changes.count(-1)
        rows.append(
            {
                "run": str(folder),
                **summarize(records),
                "accuracy_interval": wilson_interval(sum(record["correct"] for record in records), len(records)),
                "seconds": sum(record["seconds"] for record in run.values()) / len(run),
                "unshared": len(run) - len(shared),
                "wins": wins,
                "losses": losses,
                "p": mcnemar_p(wins, losses),
            }
        )
    return rows


def _read_run(folder: Path) -> dict[tuple[str, ...], Record]:
    """By the question's id and text, as two files may use one id for different questions."""
    records, results = read_records(folder / "trajectories.jsonl"), folder / "results.json"
    # While errors are retried, the old results are still there and their records are not.
    if not (records and results.exists() and read_record(results).get("questions") == len(records)):
        raise InputError(f"{folder} holds no finished evaluation; give an output_dir of `foveate eval`, or finish it")
    return {
        (question["id"], question["question"]): record
        for record in records
        if (question := record["question"])["answer"] is not None
    }
