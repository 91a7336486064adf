"""The agent settings that a checkpoint carries, in `foveate.json` beside its weights."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..env import EnvConfig
from ..env.config import AGENTS
from ..errors import InputError
from .records import require_version

FILE_NAME = "foveate.json"
FORMAT_VERSION = 1


def save_agent(config: EnvConfig, folder: str | Path) -> None:
    record = {"format_version": FORMAT_VERSION, "agent": asdict(config)}
    Path(folder, FILE_NAME).write_text(json.dumps(record, indent=2) + "\n")


def saved_agent(model: str, agent: str | None = None) -> dict[str, Any]:
    """The settings that `model` was trained with, if any. For another `agent`, only those that all agents share."""
    path = _find(model)
    chosen = {"agent": agent} if agent else {}
    if path is None:
        return chosen
    try:
        record = json.loads(path.read_bytes())
        version, settings = record["format_version"], dict(record["agent"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}); restore it, or delete it to use the defaults") from error
    require_version(version, FORMAT_VERSION, path)
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    if agent in (None, settings.get("agent")):
        return settings
    defining = {"agent"}.union(*AGENTS.values())
    return {key: value for key, value in settings.items() if key not in defining} | chosen


def _find(model: str) -> Path | None:
    if Path(model).is_dir():
        return path if (path := Path(model, FILE_NAME)).exists() else None
    if Path(model).exists() or (Path(model).parent.is_dir() and Path(model).parent != Path()) or model.count("/") > 1:
        raise InputError(f"model {model} is not a folder; give a checkpoint folder, or a hub name such as owner/name")
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, FILE_NAME))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError):
        return None  # If the model itself is missing, loading it says so.
