"""One self-contained `report.html` for an evaluation, an `ask` or a training run."""

from .writer import write_report

__all__ = ["write_report"]
