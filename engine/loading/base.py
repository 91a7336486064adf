"""Find the model that a LoRA was trained on."""

import os

from peft import LoraConfig

from ...errors import InputError
from ...storage.base_model import moved_bases, saved_base_hash
from ...storage.contents import BASE_FILE
from ..models.families import Family
from .files import ADAPTER_CONFIG, ModelFiles
from .network import usable_family


def find_base(lora: ModelFiles, config: LoraConfig) -> tuple[ModelFiles, type[Family], str]:
    """The base model's files, family and hash. A LoRA that records the hash also finds a base that moved with it."""
    lora.fetch([BASE_FILE])
    named = str(config.base_model_name_or_path)
    wanted_hash = saved_base_hash(lora.folder)
    moved = moved_bases(named, lora.folder)
    remedy = f"set base_model_name_or_path in {lora.folder / ADAPTER_CONFIG}"

    refusals = []
    for name in [named, *moved] if wanted_hash else [named]:
        try:
            base, family = _open(name, config.revision)
            base_hash = base.weights_hash()
        except InputError as error:
            nearby = f", which may be {moved[0]}" if moved and not (wanted_hash or os.path.isdir(named)) else ""
            refusals.append(f"cannot use the base of LoRA {lora.name}: {error}. To name its base{nearby}, {remedy}")
            continue
        if wanted_hash in (None, base_hash):
            return base, family, base_hash
        # A base that has changed explains more than one that is not there.
        refusals.insert(
            0,
            f"the base model {base.name} has other weights than LoRA {lora.name} was trained on; restore them, or "
            f"{remedy} to a copy of them. To use these weights regardless, delete {lora.folder / BASE_FILE}",
        )
    raise InputError(refusals[0])


def _open(name: str, revision: str | None) -> tuple[ModelFiles, type[Family]]:
    base = ModelFiles(name, revision)
    if base.has(ADAPTER_CONFIG):
        raise InputError(f"{base.name} holds a LoRA itself; merge that one with `foveate merge` first")
    return base, usable_family(base)
