"""The JSON files that every kind of run writes: versioned, written atomically, and with the settings beside them."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError

CONFIG_FILE = "run.json"
FORMAT_VERSION = 1

Record = dict[str, Any]


def require_same_config(folder: str | Path, config: Mapping[str, Any], ignore: Iterable[str] = ()) -> bool:
    """Whether `folder` has a saved config. If that differs from `config`, raise an `InputError` that says how."""
    path = Path(folder, CONFIG_FILE)
    if not path.exists():
        return False
    saved, new = read_record(path).get("config", {}), json.loads(json.dumps(config))
    changes = [
        f"  {key}: was {json.dumps(saved.get(key))}, is now {json.dumps(new.get(key))}\n"
        for key in sorted((saved.keys() | new.keys()) - set(ignore))
        if saved.get(key) != new.get(key)
    ]
    if changes:
        raise InputError(
            f"{folder} holds a run with other settings:\n{''.join(changes)}"
            "Use its settings to continue it, or choose another output_dir."
        )
    return True


def save_config(folder: str | Path, config: Mapping[str, Any]) -> None:
    write_record(Path(folder, CONFIG_FILE), {"format_version": FORMAT_VERSION, "config": config})


def read_record(path: Path) -> Record:
    """A JSON file of ours."""
    try:
        record = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path} ({error}); restore it, or run again in another output_dir") from error
    require_version(record.get("format_version"), FORMAT_VERSION, path)
    return record


def write_record(path: Path, record: Record) -> None:
    write_atomically(path, json.dumps(record, indent=2) + "\n")


def read_records(path: Path) -> list[Record]:
    """A JSON lines file of ours, which may not exist yet. A line that an interruption cut short was never written."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError, TypeError):
            records.append(dict(json.loads(line)))
    for record in records:
        require_version(record.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    return records


def json_lines(records: Iterable[Record]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def write_atomically(path: Path, text: str) -> None:
    """An interruption leaves the old file or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def digest(parts: Iterable[Any]) -> str:
    """Stands for some contents among a run's settings. A part is bytes, or what JSON can hold."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part if isinstance(part, bytes) else json.dumps(part).encode() + b"\n")
    return hashed.hexdigest()[:16]


def require_version(found: object, known: int, where: object) -> None:
    if not isinstance(found, int) or not 1 <= found <= known:
        raise InputError(f"{where} has format_version {found!r}, and this foveate reads up to {known}; upgrade foveate")
