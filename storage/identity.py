"""All that a score depends on: settings, questions, weights and code."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ..env import Question
from .records import Record, digest

SPEED_SETTINGS = (
    "batch_size",
    "compile",
    "gpu_memory_gb",
    "concurrency",
    "request_timeout_s",
    "max_retries",
    "embedding_dir",
    "embedding_gb",
)
"""These may change when a run continues."""
_PACKAGES = ("foveate", "torch", "transformers", "peft", "llguidance", "av", "pillow")
_PATHS = ("model", "observer", "judge", "data", "videos", "eval_data", "answers_file", "subtitle_dir")
_SERVERS = {"model": "base_url", "observer": "observer_base_url", "judge": "judge_base_url"}
_CODE = ("video", "env", "engine", "policy")
_BLOCKS, _BLOCK_BYTES = 256, 4096


def settings_of(*configs: Any) -> Record:
    """The dataclasses' keys as one flat config, with local paths that hold in any working directory."""
    given = [config for config in configs if config is not None]
    settings = {key: value for config in given for key, value in asdict(config).items()}
    settings["plugins"] = list(dict.fromkeys(os.path.abspath(p) for c in given for p in getattr(c, "plugins", ())))
    local = [key for key in _PATHS if not settings.get(_SERVERS.get(key, ""))]
    paths = {key: os.path.abspath(path) for key in local if (path := settings.get(key)) and os.path.exists(path)}
    return settings | paths


def fingerprints(settings: Record, questions: Sequence[Question]) -> Record:
    """What can change while the settings stay the same. The order of the questions does not count."""
    packages = [*_PACKAGES, "decord"] if settings.get("decoder") == "decord" else _PACKAGES
    return {
        "questions": len(questions),
        "questions_hash": digest(sorted(json.dumps(vars(question), default=repr).encode() for question in questions)),
        "weights_hash": _weights(settings, "model"),
        "observer_hash": _weights(settings, "observer"),
        "judge_hash": _weights(settings, "judge"),
        "code_hash": _code_hash(),
        "plugins_hash": plugins_hash(settings),
        **{f"{name}_version": package_version(name) for name in packages},
    }


def plugins_hash(settings: Record) -> str | None:
    return digest(Path(path).read_bytes() for path in settings["plugins"]) if settings["plugins"] else None


@cache
def _code_hash() -> str:
    """Prompts, frames and sampling are made here, and an edit does not change the version number."""
    root = Path(__file__).parent.parent
    return digest(path.read_bytes() for name in _CODE for path in sorted(root.glob(f"{name}/**/*.py")))


@cache
def package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _weights(settings: Record, role: str) -> str | None:
    """A hub model's commit, or a hash of blocks from all over a folder's weights: reading them whole takes minutes."""
    if not (model := settings.get(role)) or settings.get(_SERVERS[role]):
        return None
    if os.path.isdir(model):
        base = None
        with suppress(OSError, ValueError, KeyError):  # Only a LoRA has one, and loading reports a damaged file.
            base = json.loads(Path(model, "adapter_config.json").read_bytes())["base_model_name_or_path"]
        below = _weights({role: base}, role) if base != model else None
        files = sorted(path for pattern in ("*.safetensors", "*model*.bin") for path in Path(model).glob(pattern))
        return digest([below, *(block for path in files for block in _blocks(path))])
    from huggingface_hub import errors, try_to_load_from_cache

    with suppress(errors.HFValidationError):
        for name in ("adapter_config.json", "config.json"):
            if isinstance(cached := try_to_load_from_cache(model, name), str):
                return Path(cached).parent.name
    return None


def _blocks(path: Path) -> Iterator[bytes]:
    size = path.stat().st_size
    with path.open("rb") as file:
        for offset in range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)):
            file.seek(offset)
            yield file.read(_BLOCK_BYTES)
