"""Load a model from the hub, a checkpoint folder or a LoRA folder."""

from typing import Any

from peft import PeftConfig
from transformers import AutoModelForImageTextToText, AutoProcessor, PreTrainedConfig
from transformers.utils.peft_utils import find_adapter_config_file

from ..errors import InputError
from .config import EngineConfig
from .lora import load_lora
from .models.families import family_of
from .placement import placement


def load_model(config: EngineConfig) -> tuple[Any, Any]:
    """Return the model, as a `PeftModel` if it is a LoRA, and its processor."""
    device, dtype = placement(config)
    try:
        is_lora = find_adapter_config_file(config.model) is not None
        base = str(PeftConfig.from_pretrained(config.model).base_model_name_or_path) if is_lora else config.model
        _require_known_family(base)
        processor = AutoProcessor.from_pretrained(base, trust_remote_code=False)
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            base,
            dtype=dtype,
            device_map=device if device.type == "cuda" else None,
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,  # On a GPU, transformers would download kernels from the hub and run them.
        )
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load model {config.model}: {error}") from error
    model, report = loaded
    missing = sorted(report["missing_keys"])
    if missing:
        raise InputError(f"model {base} lacks {len(missing)} weights, such as {missing[0]}; download or save it again")
    if is_lora:
        model = load_lora(model, config.model)
    return model.eval(), processor


def _require_known_family(name: str) -> None:
    # The file is read directly, because `AutoConfig` would offer to run an unknown model's code.
    settings, _ = PreTrainedConfig.get_config_dict(name)
    if not settings:
        raise ValueError("it has no config.json")
    family_of(settings)
