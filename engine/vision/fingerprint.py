"""Digests of all that an embedding depends on, apart from the frame itself."""

import json
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import av
import torch
import xxhash

from .tower import VisionTower

_PACKAGE = Path(__file__).parents[2]
_SOURCES = (
    "video/*.py",
    "engine/attention.py",
    "engine/cpu.py",
    "engine/models/families.py",
    "engine/models/qwen_vision.py",
    "engine/vision/tower.py",
)
"""Our code that turns a file into an embedding."""
_UNRELATED_SETTINGS = (
    "_name_or_path",
    "_token_id",
    "architectures",
    "dtype",
    "processor_class",
    "text_config",
    "tie_word_embeddings",
    "transformers_version",
    "use_cache",
)
"""Endings of keys that no tower reads. Training and saving change them, and a checkpoint shares its base's entries."""


def digest(facts: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(facts, sort_keys=True, default=str).encode())


def tower_fingerprint(tower: VisionTower) -> str:
    """Covers how pixels become an embedding. It reads every weight, so they must be whole and final."""
    image_processor = tower.family.processor.image_processor
    facts = {
        "source": _source_digest(),
        "libraries": [version(name) for name in ("torch", "torchvision", "transformers")],
        "processor": [type(image_processor).__name__, _related(image_processor.to_dict()), tower.family.image_kwargs],
        "config": _related(tower.network.config.to_dict()),
        "weights": [_module_facts(tower.network.get_submodule(path)) for path in tower.family.vision_tower],
        "dtype": tower.dtype,
        "device": tower.device.type,
        "compiled": tower.compiled,
    }
    return digest(facts)


@cache
def decoder_fingerprint(decoder: str) -> str:
    """Covers how a file becomes pixels. PyAV probes and scales for decord too, and Pillow reads pictures."""
    facts = [decoder, av.__version__, av.library_versions, version("pillow")]
    if decoder == "decord":
        try:
            facts.append(version("decord"))
        except PackageNotFoundError:
            facts.append(None)  # Reading the frame will say what to install.
    return digest(facts)


@cache
def _source_digest() -> str:
    files = [file for pattern in _SOURCES for file in sorted(_PACKAGE.glob(pattern))]
    return digest([xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files])


def _related(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        str(key): _related(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not str(key).endswith(_UNRELATED_SETTINGS)
    }


def _module_facts(module: torch.nn.Module) -> dict[str, Any]:
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return {
        "tensors": {name: [tensor.shape, _tensor_digest(tensor)] for name, tensor in tensors},
        # A frozen LoRA that was not merged has a scale that none of its weights holds.
        "scales": {name: getattr(part, "scaling", None) for name, part in module.named_modules()},
    }


def _tensor_digest(tensor: torch.Tensor) -> str:
    as_bytes = tensor.detach().cpu().contiguous().flatten().view(torch.uint8)
    return xxhash.xxh3_128_hexdigest(as_bytes.numpy().data)
