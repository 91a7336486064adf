"""The files of a model or a LoRA, in a folder or on the hub."""

import json
import os
import pickle
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors, snapshot_download
from safetensors import SafetensorError
from safetensors.torch import load_file

from ...errors import InputError
from ...storage.contents import ADAPTER_CONFIG, NOT_THE_POLICY, WEIGHT_FILES, weight_files_in
from ...storage.records import digest

CONFIG = "config.json"
UNMERGED_LORA = "lora_adapter"
"""verl's merger writes the unchanged base model, and the LoRA into a folder of this name inside it."""

_CONFIGS = (CONFIG, ADAPTER_CONFIG, f"{UNMERGED_LORA}/{ADAPTER_CONFIG}")
_MODEL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""transformers reads the first of these that a folder has."""
_SAMPLED_BLOCKS = 8
_BLOCK_VALUES = 64


class ModelFiles:
    """Making one fetches no weights, so that a model which cannot be used is refused before it is downloaded."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        path = os.path.expanduser(name)
        self.is_local = os.path.isdir(path)
        self.name = os.path.realpath(path) if self.is_local else name
        self.revision = revision
        self.folder = Path(self.name) if self.is_local else self._download(_CONFIGS)

    def has(self, *names: str) -> bool:
        """Whether any of these files is there."""
        return any((self.folder / name).exists() for name in names)

    def fetch(self, patterns: Sequence[str], without: Sequence[str] = ()) -> None:
        """Have these files in `folder`."""
        if not self.is_local:
            self.folder = self._download(patterns, ["*/*", *NOT_THE_POLICY, *without])

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot read {path} ({error}); correct it, or download it again") from error

    @cached_property
    def weight_files(self) -> list[Path]:
        """Every file that may hold weights of the model."""
        # The hub often has the same weights in both formats.
        self.fetch([*WEIGHT_FILES, "model.safetensors.index.json"], without=["pytorch_model*"])
        if not self.has(*_MODEL_WEIGHTS):
            self.fetch(["pytorch_model*"])
        return weight_files_in(self.folder)

    @cached_property
    def shards(self) -> list[Path]:
        """The files that transformers reads a whole model from. A LoRA has none."""
        if not self.weight_files:
            return []
        name = next((name for name in _MODEL_WEIGHTS if self.has(name)), None)
        if name is None:
            return []
        if not name.endswith(".json"):
            return [self.folder / name]
        shard_of = self.read_json(name).get("weight_map")
        if not isinstance(shard_of, dict) or not shard_of:
            raise InputError(f"{self.folder / name} lists no weights; download or save the model again")
        shards = sorted({self.folder / str(shard) for shard in shard_of.values()})
        for shard in shards:
            if not shard.exists():
                raise InputError(f"model {self.name} lacks {shard.name}, which {name} lists; download or copy it again")
        return shards

    def weights_hash(self) -> str:
        """A digest of values from all over each weight. It is the same under any names, shards and precision."""
        samples = {digest([_sample(weight)]) for shard in self.shards for weight in read_weights(shard).values()}
        return digest(sorted(samples))

    def _download(self, patterns: Sequence[str], without: Sequence[str] = ()) -> Path:
        try:
            folder = snapshot_download(
                self.name, revision=self.revision, allow_patterns=list(patterns), ignore_patterns=list(without)
            )
        except errors.HFValidationError as error:
            raise InputError(f"model {self.name} is not a folder; give a folder, or a hub name") from error
        except errors.IncompleteSnapshotError as error:
            raise InputError(f"model {self.name} is only partly downloaded; load it once while online") from error
        except errors.GatedRepoError as error:
            raise InputError(f"model {self.name} is gated; accept its terms, and run `hf auth login`") from error
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            raise InputError(
                f"there is no folder {self.name}, and the hub has no such model or cannot be reached; check the name"
            ) from error
        return Path(folder)


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """A file's tensors by name. Those of a safetensors file are read when they are used, and no file's code is run."""
    try:
        weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, EOFError, OSError, RuntimeError, LookupError) as error:
        raise _unreadable(path) from error
    if not isinstance(weights, dict) or not all(isinstance(each, torch.Tensor) for each in weights.values()):
        raise _unreadable(path)
    return {str(name): weight for name, weight in weights.items()}


def _unreadable(path: Path) -> InputError:
    return InputError(
        f"cannot read weights from {path}. If it is cut short or is a Git LFS pointer, download or copy it again; "
        "if it is no part of the model, move it out of the folder"
    )


def _sample(weight: torch.Tensor) -> list[float]:
    values = weight.detach().flatten()
    starts = range(0, len(values), len(values) // _SAMPLED_BLOCKS + 1)
    return [value for start in starts for value in values[start : start + _BLOCK_VALUES].bfloat16().tolist()]
