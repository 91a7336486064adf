"""One self-contained `report.html` for an evaluation, an `ask` or a training run."""

import html
import json
from pathlib import Path

from .journal import read_record, read_records, write_atomically


def write_report(folder: str | Path) -> Path:
    """Build the page from `results.json`, `metrics.jsonl` and `trajectories.jsonl`, whichever the folder has."""
    folder = Path(folder)
    data = {
        "results": read_record(folder / "results.json") if (folder / "results.json").exists() else None,
        "metrics": read_records(folder / "metrics.jsonl"),
        "episodes": read_records(folder / "trajectories.jsonl"),
    }
    page = f'<!doctype html><meta charset="utf-8"><pre>{html.escape(json.dumps(data, indent=1))}</pre>'
    write_atomically(folder / "report.html", page)
    return folder / "report.html"
