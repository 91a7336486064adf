"""Read back what an evaluation has stored, with its scores as they are meant today."""

from pathlib import Path

from ..errors import InputError
from ..progress import progress, working
from ..storage.records import Record, read_record, read_records
from ..storage.videos import VIDEOS_FILE
from ..tasks import question_from_record
from .results import scores

_EPISODE_KEYS = frozenset(("question", "answer", "correct", "error", "frames", "tokens", "turns"))


def read_evaluation(folder: Path) -> tuple[Record | None, list[Record]]:
    """Return the results, or None if the folder has none for its episodes, and the episodes."""
    path = folder / "trajectories.jsonl"
    with working(f"Reading {path.name}"):
        records = read_records(path)
    if not all(record.keys() >= _EPISODE_KEYS for record in records):
        raise InputError(f"{path} does not hold foveate's episodes; give the output_dir of a run")
    results_file = folder / "results.json"
    results = read_record(results_file) if records and results_file.exists() else {}
    # The counts are compared because, while errors are retried, the old results are there and their records are not.
    if "official" not in results or results["questions"] != len(records):
        return None, records
    official = results["official"]
    if official["scored"] + official["unlabelled"] > len(records):  # 0.1.0 counted a row with no label as wrong.
        stored = progress(records, "Scoring", "question")
        questions = [question_from_record(record["question"], Path()) for record in stored]
        results |= scores(questions, records, cite=results["config"]["cite"])
    return results, records


def used_files(folder: Path) -> dict[str, Record]:
    """Return the digests of the `video` and the `subtitles` that the folder's run used, by question id."""
    return {record["id"]: record for record in read_records(folder / VIDEOS_FILE)}
