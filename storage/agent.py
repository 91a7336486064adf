"""The agent settings that a model carries, in `foveate.json` beside its weights. Dialogues carry them too."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..env import EnvConfig
from ..env.config import shared_by_agents
from ..errors import InputError
from .migrations import SETTINGS_VERSION, migrate_agent
from .records import read_record, write_record

AGENT_FILE = "foveate.json"


def save_agent(config: EnvConfig, folder: str | Path) -> None:
    write_record(Path(folder, AGENT_FILE), {"format_version": SETTINGS_VERSION, "agent": asdict(config)})


def saved_agent(model: str, agent: str | None = None, *, migrate: bool = True, served: bool = False) -> dict[str, Any]:
    """The settings that `model` was trained with, if any. For another `agent`, only those that all agents share.

    Without `migrate`, the settings that an older file lacks are left to today's defaults.
    """
    chosen = {"agent": agent} if agent else {}
    path = model_file(model, AGENT_FILE, served)
    if path is None:
        return chosen
    record = read_record(path, SETTINGS_VERSION)
    if not isinstance(record.get("agent"), dict):
        raise InputError(f"{path} is damaged; restore it, or delete it to use the defaults")
    settings = migrate_agent(record["agent"], record["format_version"]) if migrate else record["agent"]
    # A name here would make a stranger's model read a file of its choosing.
    if not isinstance(settings.get("prompts", {}), dict):
        raise InputError(f"{path}: prompts must hold the entries themselves; to use a file, give --prompts")
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    if agent in (None, settings.get("agent")):
        return settings
    return shared_by_agents(settings) | chosen


def model_file(model: str, name: str, served: bool = False) -> Path | None:
    """A file that lies beside a model's weights, in a folder or on the hub.

    A `served` model's name is the server's own, so it is looked for on this machine only.
    """
    folder = Path(os.path.expanduser(model))
    if folder.is_dir():
        return folder / name if (folder / name).exists() else None
    if not served:
        _require_hub_name(model)
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, name, local_files_only=served))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError):
        return None  # If the model itself is missing, loading it says so.


def _require_hub_name(model: str) -> None:
    path = Path(model)
    lies_in_a_folder = path.parent.is_dir() and path.parent != Path()
    is_written_as_a_path = model.startswith((".", "/", "~")) or model.count("/") > 1
    if path.exists() or lies_in_a_folder or is_written_as_a_path:
        raise InputError(f"model {model} is not a folder; give a checkpoint folder, or a hub name such as owner/name")
