"""The videos and subtitles that a run has used, in `videos.jsonl`, so that a change to one is refused by name."""

from collections.abc import Sequence
from pathlib import Path

from ..env import Question
from ..errors import InputError
from .contents import video_hashes
from .records import FORMAT_VERSION, Record, read_records

VIDEOS_FILE = "videos.jsonl"


def video_records(questions: Sequence[Question]) -> list[Record]:
    """One line for each question, with the digest of each file that it uses."""
    hashes = video_hashes(path for question in questions for path in _files(question).values())
    records = []
    for question in questions:
        digests = {kind: hashes[path] for kind, path in _files(question).items()}
        records.append({"format_version": FORMAT_VERSION, "id": question.id} | digests)
    return records


def require_same_videos(folder: str | Path, questions: Sequence[Question]) -> None:
    """A file that is missing now, or was then, is no change: it is an error of its question."""
    saved = {record["id"]: record for record in read_records(Path(folder, VIDEOS_FILE))}
    used = [question for question in questions if question.id in saved]
    changed = {}
    for question, current in zip(used, video_records(used)):
        for kind, path in _files(question).items():
            before = saved[question.id].get(kind)
            if before and current[kind] and before != current[kind]:
                changed.setdefault(path, question.id)
    if changed:
        path, question_id = next(iter(changed.items()))
        others = f", and neither are {len(changed) - 1} other files" if len(changed) > 1 else ""
        raise InputError(
            f"{path} is not the file that the run in {folder} used for question {question_id}{others}; "
            "restore it, or choose another output_dir"
        )


def _files(question: Question) -> dict[str, str]:
    if question.subtitles is None:
        return {"video": question.video_path}
    return {"video": question.video_path, "subtitles": question.subtitles.path}
