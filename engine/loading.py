"""Load a model from the hub, a checkpoint folder or a LoRA folder."""

import os
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor, PreTrainedConfig
from transformers.utils.peft_utils import find_adapter_config_file

from ..errors import InputError
from .config import EngineConfig
from .models.families import family_of


def placement(config: EngineConfig) -> tuple[torch.device, torch.dtype]:
    if config.use_cpu or not torch.cuda.is_available():
        return torch.device("cpu"), torch.bfloat16 if config.bf16 else torch.float32
    # Packs differ in size at every step, which would fragment fixed segments. Read when CUDA first allocates.
    if "PYTORCH_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    if config.gpu_memory_gb:
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, config.gpu_memory_gb * 2**30 / total), device)
    bf16 = torch.cuda.is_bf16_supported(including_emulation=False) if config.bf16 is None else config.bf16
    return device, torch.bfloat16 if bf16 else torch.float32


def load_model(config: EngineConfig) -> tuple[Any, Any]:
    """Return the model, as a `PeftModel` if it is a LoRA, and its processor."""
    device, dtype = placement(config)
    try:
        adapter = find_adapter_config_file(config.model) and PeftConfig.from_pretrained(config.model)
        base = str(adapter.base_model_name_or_path) if adapter else config.model
        # Not `AutoConfig`, which would offer to run an unknown model's code.
        if not (settings := PreTrainedConfig.get_config_dict(base)[0]):
            raise ValueError("it has no config.json")
        family_of(settings)
        processor = AutoProcessor.from_pretrained(base, trust_remote_code=False)
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            base,
            dtype=dtype,
            device_map=device if device.type == "cuda" else None,
            output_loading_info=True,
            trust_remote_code=False,
        )
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load model {config.model}: {error}") from error
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"model {base} lacks {len(missing)} weights, such as {missing[0]}; download or save it again")
    if adapter:
        model = PeftModel.from_pretrained(
            model, config.model, is_trainable=True, autocast_adapter_dtype=False, torch_device=str(device)
        )
    return model.eval(), processor
