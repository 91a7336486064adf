"""Run a policy over questions; results and trajectories."""

from .records import summarize, trajectory_record
from .run import evaluate

__all__ = ["evaluate", "summarize", "trajectory_record"]
