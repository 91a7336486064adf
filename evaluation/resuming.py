"""When an evaluation may go on in its folder: no episode that it has finished may depend on anything that changed.

A question that failed with an error has no such episode, so its row or its video can be mended.
"""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ..env import EnvConfig, Question
from ..errors import InputError
from ..policy import ModelConfig, SamplingConfig
from ..process import rank_and_ranks
from ..progress import working
from ..storage.folder import holds_run, save_identity, saved_identity
from ..storage.identity import code_versions, input_hashes, settings_of, weight_hashes
from ..storage.journal import Journal
from ..storage.records import Record, read_record, read_records
from ..tasks import DataConfig, question_record
from .changes import changed_fields, contents
from .policy_identity import UNKNOWN

_OUTPUTS = ("trajectories.jsonl", "results.json", "report.html", "repeat.yaml", "submission.json", "submission.csv")
_QUESTION_HASHES = ("questions_hash", "answers_hash")


def inputs_of(settings: Record, questions: Sequence[Question], policy_hash: str | None = None) -> Record:
    """All that a score depends on, besides the settings and the videos."""
    return {
        "questions": len(questions),
        **input_hashes(settings, questions),
        **weight_hashes(settings),
        "policy_hash": policy_hash,
        **code_versions(settings),
    }


def open_journal(folder: Path, identity: Record, questions: Sequence[Question]) -> Journal:
    """Return the folder's episodes, if it is free or this evaluation may resume in it."""
    free_to_change = _free_to_change(folder, identity, questions)
    journal = Journal(folder / "trajectories.jsonl", identity, questions, _id_of, free_to_change, _OUTPUTS)
    with journal.lock:
        if saved_identity(folder) is not None:  # The project may have moved, or a row been mended.
            save_identity(folder, identity)
    return journal


def require_resumable(
    output_dir: str, questions: Sequence[Question], *configs: ModelConfig | DataConfig | EnvConfig | SamplingConfig
) -> None:
    """Refuse a folder that holds another run, as `evaluate` will, but before a model takes minutes to load."""
    settings = settings_of(*configs)
    with working("Checking the output folder"):
        identity = settings | inputs_of(settings, questions)
        holds_run(output_dir, identity, _OUTPUTS, _free_to_change(Path(output_dir), identity, questions), questions)


def is_finished(output_dir: str, questions: Sequence[Question], *configs: Any) -> bool:
    """Whether the folder holds this evaluation, whole and free of errors, made by any version of the code."""
    path = Path(output_dir, "results.json")
    if not path.exists() or read_record(path)["errors"]:
        return False
    settings = settings_of(*configs)
    identity = settings | inputs_of(settings, questions)
    return holds_run(output_dir, identity, _OUTPUTS, code_versions(settings), questions)


def _free_to_change(folder: Path, identity: Record, questions: Sequence[Question]) -> Collection[str]:
    """Check the finished episodes, and return the keys of the identity that need not be compared after that."""
    saved = saved_identity(folder)
    if saved is None or "policy_hash" not in saved:  # It is no evaluation, or one by other code.
        return ()
    finished = [record for record in read_records(folder / "trajectories.jsonl") if record["error"] is None]
    if not finished:  # Errors are not worth guarding, and another setting may be their remedy.
        return saved.keys() | identity.keys()
    _require_same_policy(folder, saved["policy_hash"], identity["policy_hash"], finished, questions)
    if any(saved.get(key) != identity[key] for key in _QUESTION_HASHES):
        _require_same_questions(folder, finished, questions)
    return _QUESTION_HASHES


def _require_same_policy(
    folder: Path, saved: str | None, current: str | None, finished: Sequence[Record], questions: Sequence[Question]
) -> None:
    remedy = "Choose another output_dir. For a policy of your own to resume, let its identity() return its version"
    if saved != current:
        raise InputError(f"{folder} holds the episodes of another policy: its class, code or state differs. {remedy}")
    # Another rank of this launch may have begun already, so only this rank's episodes are surely from an earlier one.
    rank, ranks = rank_and_ranks()
    own_ids = {question.id for question in questions[rank::ranks]}
    if current == UNKNOWN and not own_ids.isdisjoint(map(_id_of, finished)):
        raise InputError(f"{folder} holds the episodes of a policy that cannot be compared with this one. {remedy}")


def _require_same_questions(folder: Path, finished: Sequence[Record], questions: Sequence[Question]) -> None:
    remedy = "restore it, or choose another output_dir"
    by_id = {question.id: question for question in questions}
    for record in finished:
        name = _id_of(record)
        if name not in by_id:
            raise InputError(f"{folder} holds an answer to question {name}, which is no longer asked; {remedy}")
        as_stored = json.loads(json.dumps(question_record(by_id[name])))
        changed = changed_fields(contents(record["question"]), contents(as_stored))
        if changed:
            raise InputError(f"question {name} has changed since {folder} answered it ({', '.join(changed)}); {remedy}")


def _id_of(record: Record) -> str:
    return record["question"]["id"]
