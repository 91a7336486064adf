"""One self-contained `report.html` for an evaluation, an `ask` or a training run. `page/` draws it."""

import base64
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from string import Template

from ...errors import InputError
from ...storage.folder import saved_identity
from ...storage.records import Record, read_record, read_records, write_atomically
from ..results import status
from ..significance import wilson_interval
from .thumbnails import MAX_THUMBNAILS, thumbnails

_PAGE = Path(__file__).parent / "page"
_MAX_EPISODES = 10_000
_MAX_BARS = 12


def write_report(folder: str | Path, thumbnail_seconds: float = 10, max_thumbnails: int = MAX_THUMBNAILS) -> Path:
    """Build the page from `results.json`, `metrics.jsonl` and `trajectories.jsonl`, whichever the folder has."""
    folder = Path(folder)
    results = read_record(folder / "results.json") if (folder / "results.json").exists() else {}
    records, metrics = read_records(folder / "trajectories.jsonl"), read_records(folder / "metrics.jsonl")
    if not (records or (folder / "metrics.jsonl").exists()) or not all("correct" in record for record in records):
        raise InputError(f"{folder} has no trajectories.jsonl or metrics.jsonl of ours; give the output_dir of a run")
    config = saved_identity(folder) or {}
    records.sort(key=lambda record: -record.get("step", 0))
    episodes = [record | {"status": status(record)} for record in records[:: len(records) // (_MAX_EPISODES + 1) + 1]]
    first = _first_of_each_status(episodes)
    for episode, found in zip(
        first, thumbnails(first, config.get("decoder", "pyav"), thumbnail_seconds, max_thumbnails)
    ):
        episode["thumbnails"] = found
    data = {
        "name": folder.resolve().name,
        "config": config,
        "results": results if "official" in results else None,
        "metrics": metrics,
        "by_frames": _by_frames(records),
        "recorded": len(records),
        "episodes": episodes,
    }
    write_atomically(folder / "report.html", _page(data))
    return folder / "report.html"


def _first_of_each_status(episodes: Sequence[Record]) -> list[Record]:
    """The order in which episodes get thumbnails, so that the top of the list has them under every filter."""
    seen: dict[str, int] = defaultdict(int)

    def place(episode: Record) -> int:
        seen[episode["status"]] += 1
        return seen[episode["status"]]

    return sorted(episodes, key=place)


def _by_frames(records: Sequence[Record]) -> list[Record]:
    """Accuracy among the finished episodes that saw so many frames."""
    scored = [record for record in records if record["error"] is None and record["question"]["answer"] is not None]
    counts = {record["frames"] for record in scored}
    width = math.ceil((max(counts) + 1) / _MAX_BARS) if len(counts) > _MAX_BARS else 1
    groups: dict[int, list[bool]] = defaultdict(list)
    for record in scored:
        groups[record["frames"] // width * width].append(record["correct"])
    return [
        {
            "frames": f"{low}\u2013{low + width - 1}" if width > 1 else str(low),
            "questions": len(right),
            "accuracy": sum(right) / len(right),
            "interval": wilson_interval(sum(right), len(right)),
        }
        for low, right in sorted(groups.items())
    ]


def _page(data: Record) -> str:
    """The data holds no `<`, so no text can end its element. The page's policy allows our script and no request."""
    finite = json.loads(json.dumps(data), parse_constant=lambda _: None)  # A browser's JSON has no NaN.
    script = "".join((_PAGE / name).read_text(encoding="utf-8") for name in ("charts.js", "episodes.js", "page.js"))
    return Template((_PAGE / "page.html").read_text(encoding="utf-8")).substitute(
        style=(_PAGE / "page.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(finite, separators=(",", ":")).replace("<", "\\u003c"),
    )
