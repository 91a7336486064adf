"""LoRAs as other tools save them, and what peft makes of them."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
from foveate.engine.loading import load_model
from foveate.engine.lora import merge_lora
from foveate.engine.models.families import family_of
from foveate.engine.plain import processor_inputs
from foveate.policy import ModelConfig
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

WEIGHTS = "adapter_model.safetensors"


def loaded(folder):
    return load_model(ModelConfig(model=str(folder), use_cpu=True))


def write_lora(base, folder, more_rows=0, **settings):
    """Save a LoRA with peft alone, and return peft's model."""
    torch.manual_seed(0)
    network = AutoModelForImageTextToText.from_pretrained(base)
    if more_rows:
        network.resize_token_embeddings(network.lm_head.out_features + more_rows, mean_resizing=False)
    model = get_peft_model(network, LoraConfig(**{"r": 4, "target_modules": ["q_proj", "v_proj"]} | settings))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.08 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.eval()


def copied(folder, target):
    return Path(shutil.copytree(folder, target))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(path, edit):
    """`edit` takes the file's weights by name, and returns new ones."""
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    save_file(edit(weights), path, {"format": "pt"})


def rename_weights(path, rename):
    """A weight whose new name is None is left out."""
    edit_weights(path, lambda weights: {rename(name): weights[name] for name in weights if rename(name)})


@torch.no_grad()
def logits(model, processor):
    """After a prompt with an image, so that every weight counts."""
    image = np.random.default_rng(0).integers(0, 256, (56, 56, 3), np.uint8)
    content = [{"type": "text", "text": "Look"}, {"type": "image", "image": image}]
    family = family_of(model.config.to_dict())(processor, 96 * 96)
    return model(**processor_inputs(family, [[{"role": "user", "content": content}]])).logits


def assert_applied(folder, expected):
    """The LoRA in `folder` computes what the model `expected` does, before and after it is merged."""
    lora, processor = loaded(folder)
    wanted = logits(expected, processor)
    torch.testing.assert_close(logits(lora, processor), wanted, atol=1e-4, rtol=0)
    merged = merge_lora(lora)
    torch.testing.assert_close(logits(merged, processor), wanted, atol=1e-4, rtol=0)
    return merged
