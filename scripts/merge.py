"""`foveate merge`: fold a LoRA into its base model."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..env import EnvConfig
from ..errors import InputError
from ..policy import ModelConfig, saved_agent
from ..settings import Settings
from ..storage.agent import save_agent
from .arguments import parse


@dataclass(frozen=True, kw_only=True)
class Merge(Settings):
    model: str
    """A LoRA folder, or a LoRA on the hub."""
    output_dir: str
    """A new or empty folder."""
    bf16: bool = False
    """Halve the files. bfloat16 keeps three digits of each weight, and rounds smaller changes away."""


def main(argv: Sequence[str]) -> None:
    [merge] = parse("foveate merge", [Merge], argv)
    out, agent = Path(merge.output_dir).expanduser().resolve(), saved_agent(merge.model)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty; choose another output_dir, or delete it")

    from ..engine.loading import load_model

    lora, processor = load_model(ModelConfig(model=merge.model, use_cpu=True))
    if not hasattr(lora, "peft_config"):
        raise InputError(f"{merge.model} is not a LoRA, so there is nothing to merge; it loads as it is")
    model = merged(lora)
    draft = None
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=f".{out.name}.", dir=out.parent))
        (model.bfloat16() if merge.bf16 else model).save_pretrained(draft / "model")
        processor.save_pretrained(draft / "model")
        if agent:
            save_agent(EnvConfig(**agent), draft / "model")
        (draft / "model").replace(out)
    except Exception as error:  # Each library has a class of its own for a full disk.
        raise InputError(f"cannot write {out}: {error}; free some space, or choose another output_dir") from error
    finally:
        if draft:
            shutil.rmtree(draft)
    print(f"Wrote {out}")


def merged(lora: Any) -> Any:
    """A LoRA on the head or the embedding changes only one of the two, so they can no longer share a weight."""
    import torch

    model = lora.get_base_model()
    ends = [model.get_input_embeddings(), model.get_output_embeddings()]
    if ends[0].weight is ends[1].weight and any(hasattr(end, "base_layer") for end in ends):
        getattr(ends[1], "base_layer", ends[1]).weight = torch.nn.Parameter(ends[1].weight.detach().clone())
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    return lora.merge_and_unload()
