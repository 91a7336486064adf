"""Run a policy over questions, and write down what happened."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import yaml

from ..env import Question
from ..errors import InputError
from ..files import write_atomically
from ..policy import Policy, SamplingConfig
from ..policy.pending import play_pending
from ..process import rank_and_ranks
from ..progress import working
from ..storage.identity import settings_of
from ..storage.journal import Journal
from ..storage.records import FORMAT_VERSION, Record, read_records, write_record, write_records
from ..storage.trained_on import count_trained_on, trained_on
from ..tasks import DataConfig, question_record, write_submission
from .caveats import caveats
from .policy_identity import policy_hash
from .provenance import first_prompt, hardware
from .report import write_report
from .results import answers_of, scored_episodes, scores
from .resuming import inputs_of, open_journal
from .scorable import require_scorable, unmatchable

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
    not_sampled: int = 0,
    bad_rows: int = 0,
    swapped: bool = False,
) -> Record:
    """Write `trajectories.jsonl`, `results.json` and `report.html` into `output_dir`, and return the results.

    A run that the folder already holds is resumed. Under a launcher each rank takes a share of the questions; the
    last to finish writes the results, and the others return an empty dict.

    Args:
        data: Where the questions came from, for the record.
        left_out: How many questions of that file were skipped for want of their videos.
        not_sampled: How many `max_questions` left out.
        bad_rows: How many rows `skip_bad_rows` left out.
        swapped: Whether each question has been given another one's video, as a control.
    """
    folder = Path(output_dir)
    sampling = sampling or SamplingConfig()
    ids = [question.id for question in questions]
    if not ids or len(set(ids)) < len(ids):
        raise InputError("evaluation needs at least one question, and an id of its own for each")
    require_scorable(questions, judged=policy.judge is not None)
    # The model of a server, or of a user's own policy, is only a name, which the hub must not be asked about.
    served = bool(policy.config.base_url) or not policy.from_settings
    training_videos = trained_on(policy.config.model, served=served)
    settings = settings_of(policy.config, data, policy.env_config, sampling)
    with working("Checking the output folder"):
        inputs = inputs_of(settings, questions, policy_hash(policy))
        journal = open_journal(folder, settings | inputs, questions)
        pending = [questions[index] for index in journal.pending()]
    play_pending(partial(_play, policy, sampling, journal), pending, journal, policy, sampling)
    with working("Scoring"), journal.lock:
        records = journal.finish()
        if records is None:
            return {}
        # A resumed run's videos may have moved since its first episodes.
        write_records(journal.path, map(_with_paths_of, questions, records))
        results = {
            "format_version": FORMAT_VERSION,
            **scores(questions, records, cite=policy.env_config.cite),
            "left_out": left_out,
            "not_sampled": not_sampled,
            "bad_rows": bad_rows,
            "swapped": swapped,
            "unmatchable": 0 if policy.judge else len(unmatchable(questions)),
            "trained_on": count_trained_on(questions, training_videos),
            "config": settings,
            "inputs": inputs,
            "hardware": hardware(policy),
            "prompt": first_prompt(policy, [each for each, record in zip(questions, records) if not record["error"]]),
        }
        results["caveats"] = caveats(results)
        _write_outputs(folder, results, questions, records)
    return results


def ask(policy: Policy, question: Question, sampling: SamplingConfig, output_dir: str | None = None) -> Record:
    """Play one episode and return its record. With `output_dir`, also leave there all that `evaluate` does."""
    if output_dir is None:
        [record] = scored_episodes(policy, [question], sampling)
        return record
    evaluate(policy, [question], output_dir, sampling)
    return read_records(Path(output_dir, "trajectories.jsonl"))[0]


def _play(policy: Policy, sampling: SamplingConfig, journal: Journal, questions: Sequence[Question]) -> None:
    """Episodes overlap, so each is charged the time since the one before it ended: their mean is the true cost."""
    last_end = time.perf_counter()
    for record in scored_episodes(policy, questions, sampling, probe=True):
        now = time.perf_counter()
        journal.append(record | {"seconds": now - last_end})
        last_end = now


def _with_paths_of(question: Question, record: Record) -> Record:
    stored = record["question"]
    subtitle_path = question.subtitles.path if question.subtitles else None
    if stored["video_path"] == question.video_path and stored.get("subtitle_path") == subtitle_path:
        return record
    return record | {"question": question_record(question)}


def _write_outputs(folder: Path, results: Record, questions: Sequence[Question], records: Sequence[Record]) -> None:
    """Write the files that are made from the episodes. The submission's name is added to `results`."""
    submission = write_submission(questions, answers_of(records), folder) if len(questions) > 1 else None
    if submission:
        results["submission"] = submission.name
    if not results["swapped"]:  # The settings would repeat the run without the swap.
        write_atomically(folder / "repeat.yaml", yaml.safe_dump(results["config"], sort_keys=False))
    write_record(folder / "results.json", results)
    run_s = results["seconds"] * len(records) / rank_and_ranks()[1]
    write_report(folder, thumbnail_seconds=max(_THUMBNAIL_SHARE * run_s, _LEAST_THUMBNAIL_S))
