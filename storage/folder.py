"""The one rule for output folders. A command resumes its own run, and never overwrites anything else.

A run's identity is a flat record of its settings and of digests of its inputs. It is kept in `run.json`.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .migrations import SETTINGS_VERSION, migrate_run, version_1_agent
from .records import Record, read_record, read_records, write_record

RUN_FILE = "run.json"
ANY_NAME = ("*",)

_SPEED = (
    "batch_size",
    "compile",
    "gpu_memory_gb",
    "embedding_dir",
    "embedding_gb",
    "micro_batch_tokens",
    "gradient_checkpointing",
)
_REQUESTS = ("concurrency", "request_timeout_s", "max_retries")
_CHECKS = ("check", "max_sampler_gap")
_RECORDS = (
    "logging_steps",
    "eval_steps",
    "trajectory_steps",
    "report_to",
    "run_name",
    "save_steps",
    "save_total_limit",
)
MAY_CHANGE = frozenset(("output_dir", *_SPEED, *_REQUESTS, *_CHECKS, *_RECORDS))
"""Settings that may differ when any run resumes."""
PLACEMENT = frozenset(("use_cpu", "observer_base_url", "judge_base_url"))
"""Settings that say where the models run. They may differ when training resumes, but are part of a score."""

_LOG_SUFFIXES = (".log", ".out", ".err")
_WORK = ("checkpoint-*", "config.json", "adapter_config.json", "attempts.jsonl")
_STICKY = (*version_1_agent(), "constrain", "scale_rewards")
"""Settings whose defaults have changed since version 1."""


def holds_run(
    folder: str | Path, identity: Mapping[str, Any], outputs: Sequence[str] = ANY_NAME, ignore: Collection[str] = ()
) -> bool:
    """True if the folder holds this run, and false if it is free for it. Otherwise raise an `InputError`.

    Args:
        outputs: Patterns of the names that the command writes.
        ignore: Further keys that may differ.
    """
    saved = saved_identity(folder)
    if saved is None:
        require_free(folder, outputs)
        return False
    current = json.loads(json.dumps(identity))
    # A digest that an earlier release did not record cannot be compared.
    unrecorded = {key for key in current if key.endswith("_hash") and key not in saved}
    keys = (saved.keys() | current.keys()) - MAY_CHANGE - set(ignore) - unrecorded
    changes = "".join(line for key in sorted(keys) for line in _changes(key, saved.get(key), current.get(key)))
    if changes:
        raise InputError(
            f"{folder} holds a run with other settings:\n{changes}"
            "Use its settings to resume it, or choose another output_dir."
        )
    return True


def require_free(folder: str | Path, outputs: Sequence[str] = ANY_NAME) -> None:
    """Refuse a folder that holds a name which the command would write. Hidden files and a job's logs do not count."""
    folder = Path(folder)
    if folder.is_file():
        raise InputError(f"output_dir {folder} is a file; choose another")
    found = sorted(path for pattern in outputs for path in folder.glob(pattern))
    for path in found:
        if not path.name.startswith(".") and path.suffix not in _LOG_SUFFIXES:
            raise InputError(
                f"{folder} already holds {path.name}, which is not from this run; choose another output_dir"
            )


def has_begun(folder: str | Path) -> bool:
    """Whether the folder's run, or one of its phases, has done any work. If not, it has left nothing worth guarding."""
    folder = Path(folder)
    if any(path for pattern in _WORK for path in folder.glob(pattern)):
        return True
    if (folder / "metrics.jsonl").exists():  # Training keeps episodes, and may evaluate, before its first step.
        return any(entry.get("step") for entry in read_records(folder / "metrics.jsonl"))
    if (folder / "trajectories.jsonl").exists():
        return True
    return any(has_begun(path.parent) for path in folder.glob(f"*/{RUN_FILE}"))


def save_identity(folder: str | Path, identity: Mapping[str, Any]) -> None:
    record = {"format_version": SETTINGS_VERSION, "config": identity}
    if sticky_settings(folder):
        record["begun_in_version"] = 1
    write_record(Path(folder, RUN_FILE), record)


def saved_identity(folder: str | Path) -> Record | None:
    path = Path(folder, RUN_FILE)
    if not path.exists():
        return None
    record = read_record(path, SETTINGS_VERSION)
    return migrate_run(record.get("config", {}), record["format_version"])


def sticky_settings(folder: str | Path) -> Record:
    """The values that a run begun by 0.1.0 keeps unless they are given, so that its command works after an upgrade."""
    path = Path(folder, RUN_FILE)
    if not path.exists():
        return {}
    record = read_record(path, SETTINGS_VERSION)
    if record.get("begun_in_version", record["format_version"]) > 1 or not has_begun(folder):
        return {}
    saved = saved_identity(folder) or {}
    return {key: saved[key] for key in _STICKY if key in saved}


def _changes(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted(old.keys() & new.keys()):  # A later release may add a prompt that this run does not use.
            yield from _changes(f"{key}, {name}", old[name], new[name])
    elif old != new:
        yield f"  {key}: was {json.dumps(old)}, is now {json.dumps(new)}\n"
