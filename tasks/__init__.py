"""Question files in, official scores out. Nothing here imports torch."""

from .files import read_json_lines
from .loading import READERS, DataConfig, load_questions, require_videos
from .records import question_from_record, question_record, write_questions
from .scores import official_scores, write_submission

__all__ = [
    "READERS",
    "DataConfig",
    "load_questions",
    "official_scores",
    "question_from_record",
    "question_record",
    "read_json_lines",
    "require_videos",
    "write_questions",
    "write_submission",
]
