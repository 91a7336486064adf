"""The videos that a model was trained on, as digests in `trained_on.json` beside its weights."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ..env import Question
from ..errors import InputError
from .agent import model_file
from .contents import video_hashes
from .records import FORMAT_VERSION, read_record, write_record

TRAINED_ON_FILE = "trained_on.json"


def trained_on(model: str, *, served: bool = False) -> frozenset[str]:
    """Return the digests of the model's training videos. A model that we did not train records none."""
    path = model_file(model, TRAINED_ON_FILE, served=served)
    if path is None:
        return frozenset()
    hashes = read_record(path).get("videos")
    if not isinstance(hashes, list) or not all(isinstance(each, str) for each in hashes):
        raise InputError(f"{path} is damaged; restore it, or delete it")
    return frozenset(hashes)


def save_trained_on(hashes: Collection[str], folder: str | Path) -> None:
    if hashes:
        write_record(Path(folder, TRAINED_ON_FILE), {"format_version": FORMAT_VERSION, "videos": sorted(hashes)})


def count_trained_on(questions: Sequence[Question], hashes: Collection[str]) -> int:
    """Return how many of the questions are about one of those videos, whatever its name is now."""
    if not hashes:
        return 0
    hash_of = video_hashes(question.video_path for question in questions)
    return sum(hash_of[question.video_path] in hashes for question in questions)
