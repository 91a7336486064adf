"""Gather a run's data and write it into `report.html`. The scripts in `page/` draw it in the browser."""

import base64
import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from string import Template

from ...errors import InputError
from ...files import write_atomically
from ...storage.folder import saved_identity
from ...storage.records import Record, read_records
from ..caveats import caveats
from ..results import status
from ..significance import accuracy_interval
from ..stored import read_evaluation
from .thumbnails import MAX_THUMBNAILS, thumbnails
from .videos import with_videos_found

_PAGE = Path(__file__).parent / "page"
_SCRIPTS = ("charts.js", "episodes.js", "page.js")
_MAX_EPISODES = 10_000
_MAX_BARS = 12


def write_report(
    folder: str | Path, thumbnail_seconds: float = 10, max_thumbnails: int = MAX_THUMBNAILS, videos: str | None = None
) -> Path:
    """Build the page from `results.json`, `metrics.jsonl` and `trajectories.jsonl`, whichever the folder has.

    Args:
        videos: Where the videos are now, if they have been moved apart from the folder.
    """
    folder = Path(folder)
    scored = folder
    trained = folder
    if (folder / "eval" / "trained").is_dir():  # The folder of `foveate train` shows its best policy and GRPO's curves.
        scored = folder / "eval" / "trained"
        trained = folder / "grpo"
    results, records = read_evaluation(scored)
    metrics = read_records(trained / "metrics.jsonl")
    if not records and not (trained / "metrics.jsonl").exists():
        raise InputError(f"{folder} has no trajectories.jsonl or metrics.jsonl of ours; give the output_dir of a run")

    config = saved_identity(folder) or {}
    episodes = _listed_episodes(records)
    pictured = [episode for episode in _statuses_in_turn(episodes) if episode["frames"]][:max_thumbnails]
    located = with_videos_found(pictured, scored, videos)
    found = [(episode, record) for episode, record in zip(pictured, located) if record]
    decoder = config.get("decoder", "pyav")
    pictures = thumbnails([record for _, record in found], decoder, thumbnail_seconds, max_thumbnails)
    for (episode, _), episode_pictures in zip(found, pictures):
        episode["thumbnails"] = episode_pictures
    data = {
        "name": folder.resolve().name,
        "config": config,
        "results": results,
        "caveats": caveats(results) if results else [],
        "metrics": metrics,
        "by_frames": _accuracy_by_frames(records),
        "recorded": len(records),
        "episodes": episodes,
    }
    write_atomically(folder / "report.html", _html(data))
    return folder / "report.html"


def _listed_episodes(records: Sequence[Record]) -> list[Record]:
    """Choose the episodes that the page lists: the latest training step first, evenly thinned if there are too many."""
    latest_first = sorted(records, key=lambda record: record.get("step", 0), reverse=True)
    stride = len(records) // (_MAX_EPISODES + 1) + 1
    return [record | {"status": status(record), "thumbnails": None} for record in latest_first[::stride]]


def _statuses_in_turn(episodes: Sequence[Record]) -> list[Record]:
    """Order the episodes as the first of each status, then the second of each, and so on.

    Episodes get thumbnails in this order, so that the top of the list has them under every filter.
    """
    seen: Counter[str] = Counter()
    ranked = []
    for episode in episodes:
        seen[episode["status"]] += 1
        ranked.append((seen[episode["status"]], episode))
    ranked.sort(key=lambda rank_and_episode: rank_and_episode[0])
    return [episode for _, episode in ranked]


def _accuracy_by_frames(records: Sequence[Record]) -> list[Record]:
    """Group the finished episodes by the number of frames that they saw, and return a bar of the chart for each."""
    scored = [record for record in records if record["error"] is None and record["question"]["answer"] is not None]
    frame_counts = {record["frames"] for record in scored}
    bin_width = 1
    if len(frame_counts) > _MAX_BARS:
        bin_width = math.ceil((max(frame_counts) + 1) / _MAX_BARS)
    bins: dict[int, list[Record]] = defaultdict(list)
    for record in scored:
        lowest = record["frames"] // bin_width * bin_width
        bins[lowest].append(record)

    bars = []
    for lowest in sorted(bins):
        highest = lowest + bin_width - 1
        questions = len(bins[lowest])
        right = sum(record["correct"] for record in bins[lowest])
        bars.append(
            {
                "frames": f"{lowest}\u2013{highest}" if highest > lowest else str(lowest),
                "questions": questions,
                "accuracy": right / questions,
                "interval": accuracy_interval(bins[lowest]),
            }
        )
    return bars


def _html(data: Record) -> str:
    # A browser's JSON has no NaN or infinity, so they become null.
    finite_data = json.loads(json.dumps(data), parse_constant=lambda _: None)
    # With every `<` escaped, no text in the data can close the element that holds it.
    escaped_data = json.dumps(finite_data, separators=(",", ":")).replace("<", "\\u003c")
    script = "".join(_page_file(name) for name in _SCRIPTS)
    # The page's content security policy allows only the script with this hash, and no request.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = Template(_page_file("page.html"))
    return template.substitute(style=_page_file("page.css"), script=script, script_hash=script_hash, data=escaped_data)


def _page_file(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")
