"""Which model a LoRA was trained on. It is known by a hash of its weights, so it may move but must not change."""

import os
from pathlib import Path

from ..errors import InputError
from .contents import BASE_FILE
from .moved import places_after_move
from .records import read_record, write_record

_FORMAT_VERSION = 1


def save_base_hash(base_hash: str, lora: str | Path) -> None:
    write_record(Path(lora, BASE_FILE), {"format_version": _FORMAT_VERSION, "base_hash": base_hash})


def saved_base_hash(lora: str | Path) -> str | None:
    """None for a LoRA that another tool saved, or 0.1.0."""
    path = Path(lora, BASE_FILE)
    if not path.exists():
        return None
    base_hash = read_record(path, _FORMAT_VERSION).get("base_hash")
    if not isinstance(base_hash, str):
        raise InputError(f"{path} is damaged; restore it, or delete it to use the base model unchecked")
    return base_hash


def moved_bases(base: str, lora: str | Path) -> list[str]:
    """The model folders that could be `base`, if it was moved together with the LoRA. The likeliest comes first."""
    places = dict.fromkeys(places_after_move(base, Path(lora).resolve().parents))
    return [str(place) for place in places if os.path.isfile(place / "config.json") and place != Path(base)]
