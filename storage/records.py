"""The JSON files that every kind of run writes. They have a version, and appear whole."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..errors import InputError
from ..files import whole_file, write_atomically

FORMAT_VERSION = 1

Record = dict[str, Any]


def read_record(path: Path, newest_version: int = FORMAT_VERSION) -> Record:
    """A JSON file of ours."""
    try:
        record = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path} ({error}); restore it, or run again in another output_dir") from error
    require_version(record.get("format_version"), newest_version, path)
    return record


def write_record(path: Path, record: Record) -> None:
    write_atomically(path, json.dumps(record, indent=2) + "\n")


def read_records(path: Path) -> list[Record]:
    """A JSON lines file of ours, which may not exist yet. A line that an interruption cut short was never written."""
    if not path.exists():
        return []
    records = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError):
            records.append(dict(json.loads(line)))
    for record in records:
        require_version(record.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    return records


def json_lines(records: Iterable[Record]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def write_records(path: Path, records: Iterable[Record]) -> None:
    with whole_file(path) as file:
        file.writelines(json_lines([record]) for record in records)


def append_records(path: Path, records: Iterable[Record]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json_lines(records))


def digest(parts: Iterable[Any]) -> str:
    """Stands for some contents among a run's settings. A part is bytes, or what JSON can hold."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part if isinstance(part, bytes) else json.dumps(part).encode() + b"\n")
    return hashed.hexdigest()[:16]


def require_version(found: object, known: int, where: object) -> None:
    if not isinstance(found, int) or not 1 <= found <= known:
        raise InputError(f"{where} has format_version {found!r}, and this foveate reads up to {known}; upgrade foveate")


def first_problem(error: ValidationError) -> str:
    """Name the first key of a record that is missing or has the wrong type."""
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    return f"{key}: {problem['msg']}"
