"""Evaluations side by side, question by question."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..storage.records import Record, read_record, read_records
from .records import summarize
from .significance import mcnemar_p, wilson_interval

_Run = dict[tuple[str, str], Record]
"""An evaluation's records, by the question's id and text: two files may use one id for different questions."""


def compare(folders: Sequence[str | Path]) -> list[Record]:
    """Return one row for each run, over the labelled questions that all have. Each run is tested against the first."""
    runs = [_read_run(Path(folder)) for folder in folders]
    baseline = runs[0]
    shared_keys = [key for key in baseline if all(key in run for run in runs)]
    if not shared_keys:
        names = ", ".join(map(str, folders))
        raise InputError(f"{names} share no question with a known answer; evaluate them on the same file")

    right_in_baseline = {key for key in shared_keys if baseline[key]["correct"]}
    rows = []
    for folder, run in zip(folders, runs):
        right = {key for key in shared_keys if run[key]["correct"]}
        wins = len(right - right_in_baseline)
        losses = len(right_in_baseline - right)
        rows.append(
            {
                "run": str(folder),
                **summarize([run[key] for key in shared_keys]),
                "accuracy_interval": wilson_interval(len(right), len(shared_keys)),
                "seconds": sum(record["seconds"] for record in run.values()) / len(run),
                "unshared": len(run) - len(shared_keys),
                "wins": wins,
                "losses": losses,
                "p": mcnemar_p(wins, losses),
            }
        )
    return rows


def _read_run(folder: Path) -> _Run:
    """Read the records of a finished evaluation's labelled questions."""
    records = read_records(folder / "trajectories.jsonl")
    results_file = folder / "results.json"
    # The counts are compared because, while errors are retried, the old results are there and their records are not.
    is_finished = records and results_file.exists() and read_record(results_file).get("questions") == len(records)
    if not is_finished:
        raise InputError(f"{folder} holds no finished evaluation; give an output_dir of `foveate eval`, or finish it")
    run: _Run = {}
    for record in records:
        question = record["question"]
        if question["answer"] is not None:
            run[question["id"], question["question"]] = record
    return run
