"""Question files in, official scores out. Nothing here imports torch."""

from .files import read_json_lines
from .loading import DataConfig, Selection, load_questions
from .reading import READERS
from .records import question_from_record, question_record, write_questions
from .scores import official_scores, write_submission
from .videos import require_videos

__all__ = [
    "READERS",
    "DataConfig",
    "Selection",
    "load_questions",
    "official_scores",
    "question_from_record",
    "question_record",
    "read_json_lines",
    "require_videos",
    "write_questions",
    "write_submission",
]
