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
from ..storage.folder import holds_run
from ..storage.identity import WEIGHT_HASHES, code_versions, input_hashes, settings_of, weight_hashes
from ..storage.journal import Journal
from ..storage.records import FORMAT_VERSION, Record, read_record, read_records, write_atomically, write_record
from ..tasks import DataConfig, write_submission
from .provenance import first_prompt, hardware
from .report import write_report
from .results import answers_of, scored_record, scores

_OUTPUTS = ("trajectories.jsonl", "results.json", "report.html", "repeat.yaml", "submission.json", "submission.csv")
_THUMBNAIL_SHARE = 0.03
"""The share of an evaluation's time that its report may spend on thumbnails."""
_LEAST_THUMBNAIL_S = 0.5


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

    A run that the folder already holds is resumed. Under a launcher each rank takes a share of the questions; the
    last to finish writes the results, and the others return an empty dict.

    Args:
        data: Where the questions came from, for the record.
        left_out: How many questions of that file were skipped for want of their videos.
    """
    folder = Path(output_dir)
    sampling = sampling or SamplingConfig()
    ids = [question.id for question in questions]
    if not ids or len(set(ids)) < len(ids):
        raise InputError("evaluation needs at least one question, and an id of its own for each")
    settings = settings_of(policy.config, data, policy.env_config, sampling)
    inputs = _inputs(settings, questions)
    journal = Journal(
        folder / "trajectories.jsonl", settings | inputs, ids, lambda record: record["question"]["id"], outputs=_OUTPUTS
    )
    _play(policy, [questions[index] for index in journal.pending()], sampling, journal)
    with journal.lock:
        records = journal.finish()
        if records is None:
            return {}
        results = {
            "format_version": FORMAT_VERSION,
            **scores(questions, records, cite=policy.env_config.cite),
            "left_out": left_out,
            "config": settings,
            "inputs": inputs,
            "hardware": hardware(policy),
            "prompt": first_prompt(policy, questions),
        }
        submission = write_submission(questions, answers_of(records), folder) if len(questions) > 1 else None
        if submission:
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


def require_resumable(
    output_dir: str, questions: Sequence[Question], *configs: ModelConfig | DataConfig | EnvConfig | SamplingConfig
) -> None:
    """Refuse a folder that holds another run, as `evaluate` will, but before a model takes minutes to load."""
    settings = settings_of(*configs)
    # A hub model's commit is known only once it is downloaded.
    holds_run(output_dir, settings | _inputs(settings, questions), _OUTPUTS, ignore=WEIGHT_HASHES)


def is_finished(output_dir: str, questions: Sequence[Question], *configs: Any) -> bool:
    """Whether the folder holds this evaluation, whole and free of errors, made by any version of the code."""
    path = Path(output_dir, "results.json")
    if not path.exists() or read_record(path)["errors"]:
        return False
    settings = settings_of(*configs)
    return holds_run(output_dir, settings | _inputs(settings, questions), _OUTPUTS, ignore=code_versions(settings))


def _inputs(settings: Record, questions: Sequence[Question]) -> Record:
    """All that a score depends on, besides the settings."""
    return {
        "questions": len(questions),
        **input_hashes(settings, questions),
        **weight_hashes(settings),
        **code_versions(settings),
    }


def _play(policy: Policy, questions: Sequence[Question], sampling: SamplingConfig, journal: Journal) -> None:
    """Episodes overlap, so each is charged the time since the one before it ended: their mean is the true cost."""
    trajectories = roll_out(policy, questions, sampling, probe=True, lenient=True)
    rank, _ = rank_and_ranks()
    last_end = time.perf_counter()
    for trajectory in tqdm(trajectories, total=len(questions), unit="question", disable=rank > 0 or len(questions) < 2):
        now = time.perf_counter()
        journal.append(scored_record(trajectory, policy.env_config.max_turns) | {"seconds": now - last_end})
        last_end = now
