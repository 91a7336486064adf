"""Run a policy over questions; results, trajectories and the report."""

from .comparison import compare
from .journal import Journal, require_same_config, save_config
from .records import summarize, trajectory_record
from .report import write_report
from .run import ask, evaluate, require_continuable
from .text import comparison_table, synopsis, transcript

__all__ = [
    "Journal",
    "ask",
    "compare",
    "comparison_table",
    "evaluate",
    "require_continuable",
    "require_same_config",
    "save_config",
    "summarize",
    "synopsis",
    "trajectory_record",
    "transcript",
    "write_report",
]
