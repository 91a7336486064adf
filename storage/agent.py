"""The agent settings that a model carries, in `foveate.json` beside its weights. Dialogues carry them too."""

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


def saved_agent(model: str, agent: str | None = None, *, migrate: bool = True) -> dict[str, Any]:
    """The settings that `model` was trained with, if any. For another `agent`, only those that all agents share.

    Without `migrate`, the settings that an older file lacks are left to today's defaults.
    """
    chosen = {"agent": agent} if agent else {}
    path = _find(model)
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


def _find(model: str) -> Path | None:
    path = Path(model)
    if path.is_dir():
        return path / AGENT_FILE if (path / AGENT_FILE).exists() else None
    lies_in_a_folder = path.parent.is_dir() and path.parent != Path()
    if path.exists() or lies_in_a_folder or model.count("/") > 1:
        raise InputError(f"model {model} is not a folder; give a checkpoint folder, or a hub name such as owner/name")
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, AGENT_FILE))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError):
        return None  # If the model itself is missing, loading it says so.
