"""Run a policy over questions, and write down what happened."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..env import Question
from ..policy import Policy, SamplingConfig, roll_out
from .records import FORMAT_VERSION, summarize, trajectory_record


def evaluate(
    policy: Policy, questions: Sequence[Question], output_dir: str | Path, sampling: SamplingConfig | None = None
) -> dict[str, Any]:
    """Write `trajectories.jsonl` and `results.json` into `output_dir`, and return the results."""
    folder = Path(output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    start, records = time.perf_counter(), []
    with (folder / "trajectories.jsonl").open("w", encoding="utf-8") as file:
        for trajectory in tqdm(roll_out(policy, questions, sampling), total=len(questions), unit="question"):
            records.append(trajectory_record(trajectory))
            print(json.dumps(records[-1]), file=file, flush=True)
    seconds = (time.perf_counter() - start) / len(questions)
    results = {"format_version": FORMAT_VERSION, **summarize(records), "seconds": seconds}
    (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    return results
