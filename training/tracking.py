"""accelerate's trackers. wandb also keeps one run across restarts, and gets a table of episodes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS
from PIL import Image

from ..env import VideoError, video_of
from ..errors import InputError
from ..storage.records import Record, read_record
from ..tasks import question_from_record
from .run import LAUNCHES

_WANDB_STEP = "train/global_step"
"""wandb's own step may never go back, which ours does after a restart."""
_COLUMNS = ["step", "question", "episode", "answer", "correct", "reward", "advantage", "replies", "frames"]
_THUMBNAIL = (224, 224)
_MOST_EPISODES = 8
_MOST_FRAMES = 32


class Trackers:
    """Those that `report_to` names. Until they are started, logging does nothing."""

    def __init__(self) -> None:
        self._started: dict[str, Any] = {}

    def start(self, folder: Path, settings: Mapping[str, Any]) -> None:
        run_name = settings["run_name"] or folder.resolve().name
        for name in sorted(set(settings["report_to"]) - {"none"}):
            if name not in LOGGER_TYPE_TO_CLASS:
                raise InputError(f"report_to names {name!r}; choose among {', '.join(LOGGER_TYPE_TO_CLASS)}")
            if name == "wandb":
                self._started[name] = _start_wandb(run_name, folder, settings)
            else:
                self._started[name] = _start(name, run_name, folder, settings)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        grouped = {_grouped(name): value for name, value in values.items()}
        for name, tracker in self._started.items():
            if name == "wandb":
                tracker.log(grouped | {_WANDB_STEP: step})
            else:
                tracker.log(grouped, step=step)

    def log_episodes(self, step: int, records: Sequence[Record]) -> None:
        if "wandb" in self._started:
            self._started["wandb"].log({"episodes": _episode_table(records), _WANDB_STEP: step})

    def finish(self) -> None:
        for tracker in self._started.values():
            tracker.finish()


def _start(name: str, run_name: str, folder: Path, settings: Mapping[str, Any]) -> Any:
    kind = LOGGER_TYPE_TO_CLASS[name]
    tracker = kind(run_name, str(folder / name)) if kind.requires_logging_directory else kind(run_name)
    tracker.start()
    # tensorboard takes only numbers and text as settings.
    plain = {key: value if isinstance(value, int | float) else str(value) for key, value in settings.items()}
    tracker.store_init_configuration(plain)
    return tracker


def _start_wandb(run_name: str, folder: Path, settings: Mapping[str, Any]) -> Any:
    tracker = LOGGER_TYPE_TO_CLASS["wandb"](
        os.environ.get("WANDB_PROJECT", "foveate"),
        name=run_name,
        id=os.environ.get("WANDB_RUN_ID") or read_record(folder / LAUNCHES)["id"],
        resume="allow",
        dir=os.environ.get("WANDB_DIR", folder),
    )
    tracker.start()
    tracker.store_init_configuration({"foveate": dict(settings)})
    tracker.tracker.define_metric(_WANDB_STEP)
    tracker.tracker.define_metric("*", step_metric=_WANDB_STEP, step_sync=True)
    return tracker


def _grouped(name: str) -> str:
    """Trackers show the metrics with the same prefix together."""
    return f"eval/{name.removeprefix('eval_')}" if name.startswith("eval_") else f"train/{name}"


def _episode_table(records: Sequence[Record]) -> Any:
    import wandb

    table = wandb.Table(columns=[*_COLUMNS])
    for record in records[:_MOST_EPISODES]:
        frames = [wandb.Image(image, caption=caption) for image, caption in _frames(record)]
        replies = "\n\n".join(turn["reply"] for turn in record["turns"])
        row = record | {"question": record["question"]["question"], "replies": replies, "frames": frames or None}
        table.add_data(*(row.get(name) for name in _COLUMNS))
    return table


def _frames(record: Record) -> list[tuple[Image.Image, str]]:
    turns = enumerate(record["turns"], 1)
    seen = [(number, time_s) for number, turn in turns for time_s in turn["frame_times_s"]][:_MOST_FRAMES]
    question = question_from_record(record["question"], Path())
    try:
        pixels = video_of(question).frames_at([time_s for _, time_s in seen])
    except VideoError:
        return []  # The step that needed the video has named it.
    images = [Image.fromarray(each) for each in pixels]
    for image in images:
        image.thumbnail(_THUMBNAIL)
    return [(image, f"turn {number}, {time_s:g} s") for image, (number, time_s) in zip(images, seen)]
