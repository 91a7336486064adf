"""Run a policy over questions; results, trajectories and the report."""

from .journal import Journal, require_same_config, save_config
from .records import summarize, trajectory_record
from .report import write_report
from .run import evaluate

__all__ = [
    "Journal",
    "evaluate",
    "require_same_config",
    "save_config",
    "summarize",
    "trajectory_record",
    "write_report",
]
