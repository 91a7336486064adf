"""What we add to transformers' wandb callback: one wandb run across restarts, and a table of episodes."""

import os
from collections.abc import Sequence
from typing import Any

from PIL import Image

from ..env import Video, VideoError
from ..storage.records import Record, read_record
from .run import Run

_COLUMNS = ["step", "question", "episode", "answer", "correct", "reward", "advantage", "replies", "frames"]
_THUMBNAIL = (224, 224)
_MOST_EPISODES = 8
_MOST_FRAMES = 32


def start_wandb(run: Run) -> Any:
    import wandb

    return wandb.init(
        project=os.environ.get("WANDB_PROJECT", "foveate"),
        name=run.settings["run_name"] or run.folder.resolve().name,
        id=os.environ.get("WANDB_RUN_ID") or read_record(run.folder / "launches.json")["id"],
        resume="allow",
        dir=os.environ.get("WANDB_DIR", run.folder),
        config={"foveate": run.settings},  # `Trainer` fills the top level with its own arguments.
        allow_val_change=True,
    )


def log_episodes(tracker: Any, records: Sequence[Record]) -> None:
    import wandb

    table = wandb.Table(columns=[*_COLUMNS])
    for record in records[:_MOST_EPISODES]:
        frames = [wandb.Image(image, caption=caption) for image, caption in _frames(record)]
        replies = "\n\n".join(turn["reply"] for turn in record["turns"])
        row = record | {"question": record["question"]["question"], "replies": replies, "frames": frames or None}
        table.add_data(*(row.get(name) for name in _COLUMNS))
    tracker.log({"episodes": table, "train/global_step": records[0]["step"]})


def _frames(record: Record) -> list[tuple[Image.Image, str]]:
    turns = enumerate(record["turns"], 1)
    seen = [(number, time_s) for number, turn in turns for time_s in turn["frame_times_s"]][:_MOST_FRAMES]
    try:
        images = [*map(Image.fromarray, Video(record["question"]["video_path"]).frames_at([t for _, t in seen]))]
    except VideoError:
        return []  # The step that needed it has named it.
    for image in images:
        image.thumbnail(_THUMBNAIL)
    return [(image, f"turn {number}, {time_s:g} s") for image, (number, time_s) in zip(images, seen)]
