"""The identity of a run: its settings, and digests of what can change while the settings stay the same."""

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

WEIGHT_HASHES = ("weights_hash", "observer_hash", "judge_hash")
_PACKAGES = ("foveate", "torch", "transformers", "peft", "llguidance", "av", "pillow")
_PATHS = ("model", "teacher", "observer", "judge", "data", "videos", "eval_data", "answers_file", "subtitle_dir")
_SERVERS = {
    "model": "base_url",
    "teacher": "teacher_base_url",
    "observer": "observer_base_url",
    "judge": "judge_base_url",
}
_CODE = ("video", "env", "engine", "policy")
"""Prompts, frames and sampling are made in these folders."""
_BLOCKS = 256
_BLOCK_BYTES = 4096


def settings_of(*configs: Any) -> Record:
    """The configs' keys as one flat record, with local paths that hold in any working directory."""
    settings: Record = {}
    plugins = []
    for config in configs:
        if config is not None:
            settings |= asdict(config)
            plugins += [os.path.abspath(path) for path in getattr(config, "plugins", ())]
    settings["plugins"] = list(dict.fromkeys(plugins))
    for key in _PATHS:
        path = settings.get(key)
        on_a_server = key in _SERVERS and settings.get(_SERVERS[key])
        if path and not on_a_server and os.path.exists(path):
            settings[key] = os.path.abspath(path)
    return settings


def input_hashes(settings: Record, questions: Sequence[Question]) -> Record:
    """With the settings, these identify any run. The order of the questions does not count."""
    described = sorted(json.dumps(vars(question), default=repr).encode() for question in questions)
    plugins = [Path(path).read_bytes() for path in settings["plugins"]]
    return {"questions_hash": digest(described), "plugins_hash": digest(plugins) if plugins else None}


def weight_hashes(settings: Record) -> Record:
    """A score also depends on the weights of the models that took part."""
    hashes = {}
    for key, role in zip(WEIGHT_HASHES, ("model", "observer", "judge")):
        is_local = settings.get(role) and not settings.get(_SERVERS[role])
        hashes[key] = weights_hash(settings[role]) if is_local else None
    return hashes


def code_versions(settings: Record) -> Record:
    """And on the code. Ours is hashed, as an edit does not change its version number."""
    packages = [*_PACKAGES, "decord"] if settings.get("decoder") == "decord" else _PACKAGES
    return {"code_hash": _code_hash()} | {f"{name}_version": package_version(name) for name in packages}


@cache
def package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def _code_hash() -> str:
    root = Path(__file__).parent.parent
    return digest(path.read_bytes() for name in _CODE for path in sorted(root.glob(f"{name}/**/*.py")))


def weights_hash(model: str) -> str | None:
    """A hub model's commit, or a hash of blocks from all over a folder's weights: reading them whole takes minutes."""
    if not os.path.isdir(model):
        return _hub_commit(model)
    base = None
    with suppress(OSError, ValueError, KeyError):  # Only a LoRA has a base, and loading reports a damaged file.
        base = json.loads(Path(model, "adapter_config.json").read_bytes())["base_model_name_or_path"]
    base_hash = weights_hash(base) if base and base != model else None
    files = sorted(path for pattern in ("*.safetensors", "*model*.bin") for path in Path(model).glob(pattern))
    return digest([base_hash, *(block for path in files for block in _blocks(path))])


def _hub_commit(model: str) -> str | None:
    from huggingface_hub import errors, try_to_load_from_cache

    with suppress(errors.HFValidationError):
        for name in ("adapter_config.json", "config.json"):
            cached = try_to_load_from_cache(model, name)
            if isinstance(cached, str):
                return Path(cached).parent.name
    return None


def _blocks(path: Path) -> Iterator[bytes]:
    size = path.stat().st_size
    with path.open("rb") as file:
        for offset in range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)):
            file.seek(offset)
            yield file.read(_BLOCK_BYTES)
