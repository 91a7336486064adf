"""Load a LoRA onto its base model, and merge it into the model's weights."""

from functools import cache
from typing import Any

import torch
from peft import PeftModel
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTunerLayer

_ADAPTER = "default"
_DROPPED_VALUES = 2**16
"""A bfloat16 is a float32 without its last 16 bits, which can take this many values."""
_NOISE_LENGTH = 262_139
"""A prime, so that the noise repeats out of step with the rows of any matrix."""


def load_lora(network: Any, name: str) -> PeftModel:
    """`network` with the LoRA from a folder or the hub. The adapters are trainable, in the network's precision."""
    model = PeftModel.from_pretrained(
        network, name, is_trainable=True, autocast_adapter_dtype=False, torch_device=str(network.device)
    )
    _untie_adapted_ends(network)
    return model


@torch.no_grad()
def merge_lora(model: PeftModel) -> Any:
    """Fold the adapters into the base model's weights, in place, and return that model."""
    network = model.get_base_model()
    _untie_adapted_ends(network)
    for name, layer in list(network.named_modules()):
        if isinstance(layer, lora.Linear | lora.Embedding) and not layer.lora_bias[_ADAPTER]:
            base: Any = layer.get_base_layer()
            base.weight.copy_(merged_weight(layer))
            network.set_submodule(name, base)
    # peft merges the rarer things that are left, such as convolutions and modules that were saved whole.
    return model.merge_and_unload()  # pyright: ignore[reportCallIssue]


@torch.no_grad()
def merged_weight(layer: Any) -> torch.Tensor:
    """A new tensor that holds the weight of a LoRA layer with its adapter added.

    A young LoRA changes a weight by far less than bfloat16 can resolve, so rounding to the nearest value would drop
    nearly all of it. The sum is rounded stochastically instead, which keeps the change on average.
    """
    weight = layer.get_base_layer().weight
    if _ADAPTER in layer.lora_variant:  # A variant such as DoRA is more than a sum.
        exact = layer.lora_variant[_ADAPTER].merge_safe(layer, _ADAPTER, weight.to(torch.float32, copy=True))
    else:
        exact = weight.float() + layer.get_delta_weight(_ADAPTER)
    if weight.dtype == torch.bfloat16:
        return _round_stochastically(exact)
    return exact.to(weight.dtype)


def _round_stochastically(exact: torch.Tensor) -> torch.Tensor:
    """Round float32 values to one of their two bfloat16 neighbours, the nearer with the greater chance."""
    repeats = exact.numel() // _NOISE_LENGTH + 1
    bits = _noise(exact.device).repeat(repeats)[: exact.numel()].view(exact.shape)
    bits += exact.view(torch.int32)
    bits &= -_DROPPED_VALUES
    # The noise could carry a NaN's bits over into those of a number.
    return torch.where(exact.isnan(), torch.nan, bits.view(torch.float32).bfloat16())


@cache
def _noise(device: torch.device) -> torch.Tensor:
    """Drawn on the CPU from a fixed seed, so that every rank and every call rounds alike."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(_DROPPED_VALUES, (_NOISE_LENGTH,), generator=generator, dtype=torch.int32, device="cpu")
    return noise.to(device)


def _untie_adapted_ends(network: Any) -> None:
    """A LoRA on the head or the embedding changes only one of the two, so they can no longer share a weight."""
    embedding = network.get_input_embeddings()
    head = network.get_output_embeddings()
    adapted = isinstance(embedding, BaseTunerLayer) or isinstance(head, BaseTunerLayer)
    if not adapted or embedding.weight is not head.weight:
        return
    base: Any = head.get_base_layer() if isinstance(head, BaseTunerLayer) else head
    base.weight = torch.nn.Parameter(base.weight.detach().clone(), requires_grad=base.weight.requires_grad)
    network.config.tie_word_embeddings = False
    network.config.get_text_config().tie_word_embeddings = False
