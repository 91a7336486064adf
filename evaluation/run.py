"""Run a policy over questions, and write down what happened."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from tqdm import tqdm

from ..env import EnvConfig, Question
from ..errors import InputError
from ..policy import ModelConfig, Policy, SamplingConfig, roll_out
from ..process import rank_and_ranks
from ..storage.identity import SPEED_SETTINGS, fingerprints, settings_of
from ..storage.journal import Journal
from ..storage.records import (
    CONFIG_FILE,
    FORMAT_VERSION,
    Record,
    read_record,
    read_records,
    require_same_config,
    write_atomically,
    write_record,
)
from ..tasks import DataConfig, write_submission
from .provenance import first_prompt, hardware
from .report import write_report
from .results import answers_of, scored_record, scores

_THUMBNAIL_SHARE, _LEAST_THUMBNAIL_S = 0.03, 0.5


def evaluate(
    policy: Policy,
    questions: Sequence[Question],
    output_dir: str | Path,
    sampling: SamplingConfig | None = None,
    *,
    data: DataConfig | None = None,
    left_out: int = 0,
) -> Record:
    """Write `trajectories.jsonl`, `results.json` and `report.html` into `output_dir`, and return the results.

    A run that the folder already holds is continued. Under a launcher each rank takes a share of the questions; the
    last to finish writes the results, and the others return an empty dict.

    Args:
        data: Where the questions came from, for the record.
        left_out: How many questions of that file were skipped for want of their videos.
    """
    folder, sampling, ids = Path(output_dir), sampling or SamplingConfig(), [question.id for question in questions]
    if not ids or len(set(ids)) < len(ids):
        raise InputError("evaluation needs at least one question, and an id of its own for each")
    settings = settings_of(getattr(policy, "config", None), data, policy.env_config, sampling)
    inputs = fingerprints(settings, questions)
    _require_ours(folder)
    journal = Journal(
        folder / "trajectories.jsonl", settings | inputs, ids, lambda record: record["question"]["id"], SPEED_SETTINGS
    )
    _play(policy, [questions[index] for index in journal.pending()], sampling, journal)
    with journal.lock:
        if (records := journal.finish()) is None:
            return {}
        results = {"format_version": FORMAT_VERSION, **scores(questions, records, cite=policy.env_config.cite)}
        results["left_out"] = left_out
        results |= {"config": settings, "inputs": inputs, "hardware": hardware(policy)}
        results["prompt"] = first_prompt(policy, questions)
        if len(questions) > 1 and (submission := write_submission(questions, answers_of(records), folder)):
            results["submission"] = submission.name
        write_atomically(folder / "repeat.yaml", yaml.safe_dump(settings, sort_keys=False))
        write_record(folder / "results.json", results)
        run_s = results["seconds"] * len(records) / rank_and_ranks()[1]
        write_report(folder, thumbnail_seconds=max(_THUMBNAIL_SHARE * run_s, _LEAST_THUMBNAIL_S))
    return results


def ask(policy: Policy, question: Question, sampling: SamplingConfig, output_dir: str | None = None) -> Record:
    """Play one episode and return its record. With `output_dir`, also leave there all that `evaluate` does."""
    if output_dir is None:
        [trajectory] = roll_out(policy, [question], sampling, lenient=True)
        return scored_record(trajectory, policy.env_config.max_turns)
    evaluate(policy, [question], output_dir, sampling)
    return read_records(Path(output_dir, "trajectories.jsonl"))[0]


def require_continuable(
    output_dir: str, questions: Sequence[Question], *configs: ModelConfig | DataConfig | EnvConfig | SamplingConfig
) -> None:
    """Refuse a folder that holds another run, as `evaluate` will, but before a model takes minutes to load."""
    settings = settings_of(*configs)
    _require_ours(Path(output_dir))
    # A hub model's commit is known only once it is downloaded.
    ignore = [*SPEED_SETTINGS, "weights_hash", "observer_hash", "judge_hash"]
    require_same_config(output_dir, settings | fingerprints(settings, questions), ignore)


def is_finished(output_dir: str, questions: Sequence[Question], *configs: Any) -> bool:
    """Whether the folder holds this evaluation, whole and free of errors, made by any version of the code."""
    if not (path := Path(output_dir, "results.json")).exists() or read_record(path)["errors"]:
        return False
    settings = settings_of(*configs)
    inputs = fingerprints(settings, questions)
    code = [key for key in inputs if key == "code_hash" or key.endswith("_version")]
    return require_same_config(output_dir, settings | inputs, [*SPEED_SETTINGS, *code])


def _require_ours(folder: Path) -> None:
    written = ("trajectories.jsonl", "results.json", "report.html", "repeat.yaml", "submission.json", "submission.csv")
    if (taken := [name for name in written if (folder / name).exists()]) and not (folder / CONFIG_FILE).exists():
        raise InputError(f"{folder / taken[0]} is not from an evaluation and would be lost; choose another output_dir")


def _play(policy: Policy, questions: Sequence[Question], sampling: SamplingConfig, journal: Journal) -> None:
    """Episodes overlap, so each is charged the time since the one before it ended: their mean is the true cost."""
    trajectories = roll_out(policy, questions, sampling, probe=True, lenient=True)
    quiet, last = rank_and_ranks()[0] > 0 or len(questions) < 2, time.perf_counter()
    for trajectory in tqdm(trajectories, total=len(questions), unit="question", disable=quiet):
        before, last = last, time.perf_counter()
        journal.append(scored_record(trajectory, policy.env_config.max_turns) | {"seconds": last - before})
