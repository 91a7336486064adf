"""Question files in, official scores out. Nothing here imports torch."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..env import InputError, Question


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    data: str
    """The question file."""
    videos: str | None = None
    """The folder of videos."""

    def load(self) -> list[Question]:
        return load_questions(self.data, self.videos)


def read_json_lines(path: str | Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(Path(path).read_text().split("\n"), 1):
        if line.strip():
            yield number, json.loads(line)


def load_questions(path: str | Path, videos: str | Path | None = None, **settings: Any) -> list[Question]:
    return [question_from_record(row, Path(videos or Path(path).parent)) for _, row in read_json_lines(path)]


def question_from_record(record: Mapping[str, Any], root: Path) -> Question:
    options = tuple(o.removeprefix(f"{chr(65 + i)}. ") for i, o in enumerate(record["options"]))
    video = str((root / record["video_path"]).absolute())
    return Question(
        id=record["id"], video_path=video, question=record["question"], options=options, answer=record["answer"]
    )


def question_record(question: Question) -> dict[str, Any]:
    return {key: getattr(question, key) for key in ("id", "video_path", "question", "options", "answer")}


def write_questions(path: str | Path, questions: Sequence[Question]) -> None:
    folder = f"{Path(path).absolute().parent}/"
    rows = [question_record(q) | {"video_path": q.video_path.removeprefix(folder)} for q in questions]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def require_videos(questions: Sequence[Question]) -> None:
    if missing := sorted({q.video_path for q in questions if not Path(q.video_path).is_file()}):
        raise InputError(f"{len(missing)} videos are missing: {missing[:5]}; set --videos")


def official_scores(questions: Sequence[Question], answers: Mapping[str, str | None]) -> dict[str, Any]:
    return {"score": sum(q.is_correct(answers.get(q.id)) for q in questions) / len(questions)}


def write_submission(
    questions: Sequence[Question], answers: Mapping[str, str | None], output_dir: str | Path
) -> Path | None:
    return None
