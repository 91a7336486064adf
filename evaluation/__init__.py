"""Run a policy over questions; results, trajectories and the report."""

from .comparison import compare
from .records import summarize, trajectory_record
from .report import write_report
from .run import ask, evaluate, is_finished, require_resumable
from .text import comparison_table, synopsis, transcript

__all__ = [
    "ask",
    "compare",
    "comparison_table",
    "evaluate",
    "is_finished",
    "require_resumable",
    "summarize",
    "synopsis",
    "trajectory_record",
    "transcript",
    "write_report",
]
