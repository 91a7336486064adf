"""The model under training, with the two views of it that training needs: the sampling policy and the reference."""

import copy
import gc
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import set_seed
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer

from ..engine.loading import load_model
from ..engine.lora import merge_lora, merged_weight
from ..engine.models.families import Family, family_of
from ..engine.out_of_memory import memory_advice
from ..env import EnvConfig
from ..errors import InputError
from ..policy import ModelConfig
from ..policy.load import load_assistants
from ..policy.local import LocalPolicy
from ..storage.records import digest
from .config import TrainConfig
from .ranks import rank


class TrainingModels:
    def __init__(
        self,
        model: Any,
        processor: Any,
        model_config: ModelConfig,
        env_config: EnvConfig,
        config: TrainConfig,
        *,
        with_reference: bool,
    ) -> None:
        family = family_of(model.config.to_dict())
        self._samples = _sample_values(model)
        if isinstance(model, PeftModel) and config.use_peft is False:
            model = merge_lora(model)
        if isinstance(_network(model).lm_head, LoraLayer):  # The loss reads the head's own weight, without an adapter.
            raise InputError("a LoRA on lm_head cannot be trained further; set use_peft to false, or merge it first")
        if not isinstance(model, PeftModel):
            model.requires_grad_(not config.use_peft)
        tower = family.tower_weights(_network(model))
        if not config.train_vision:
            for weight in tower:
                weight.requires_grad_(False)
        elif isinstance(model, PeftModel) and not any(weight.requires_grad for weight in tower):
            raise InputError("this LoRA leaves the vision tower alone; drop train_vision, or set use_peft to false")
        reference = _frozen_twin(_network(model), keep_values=True) if with_reference else None
        if config.use_peft and not isinstance(model, PeftModel):
            model = _with_lora(model, family, config)

        self.model = model
        self.processor = processor
        self.network = _network(model)
        twin = _frozen_twin(self.network, keep_values=False)
        adapted = {name for name, m in self.network.named_modules() if isinstance(m, LoraLayer) and _trainable(m, True)}
        for name in adapted:
            twin.set_submodule(name, twin.get_submodule(name).get_base_layer())
        self.policy = LocalPolicy(twin, processor, model_config, env_config, frozen_tower=not config.train_vision)
        self.lm = self.policy.lm.on(self.network, config.train_vision)
        self.reference = self.policy.lm.on(reference, config.train_vision) if reference else None
        self._changing = [
            (weight, module, key)
            for name, module in self.network.named_modules()
            if name in adapted or ("lora_" not in name and _trainable(module, False))
            for key, weight in twin.get_submodule(name).named_parameters(recurse=False)
            if key == "weight" or name not in adapted
        ]
        self._drop_weights()

    @property
    def fingerprint(self) -> str:
        """A digest of some starting values of every weight, the same on any device and in either precision."""
        return digest([self._samples.tolist()])

    @contextmanager
    def sampling(self) -> Iterator[LocalPolicy]:
        """The policy, on the weights of this moment. Outside this block it has none, so it cannot use stale ones."""
        try:
            with torch.no_grad(), memory_advice("copying the weights for sampling", "the model's size"):
                for weight, module, key in self._changing:
                    weight.data = _current_value(module, key)
            yield self.policy
        finally:
            self.policy.release()
            if self.lm.tower:  # The next update changes the tower, and so the embeddings.
                self.policy.frame_loader.clear()
            self._drop_weights()

    def state_dict(self) -> dict[str, torch.Tensor]:
        """What a saved model holds, in host memory on the first rank. All ranks must call it."""
        state = {}
        copies = {}
        for name, tensor in self.model.state_dict(keep_vars=True).items():
            if tensor.requires_grad or "lora_" in name or not isinstance(self.model, PeftModel):
                with _gathered([tensor]):
                    if rank() == 0:  # Tied weights stay one tensor, which is how transformers knows them.
                        state[name] = copies.setdefault(tensor, tensor.detach().to("cpu", copy=True))
        return state

    def _drop_weights(self) -> None:
        for weight, *_ in self._changing:
            weight.data = weight.new_empty(0)


def load_models(
    model: ModelConfig, env: EnvConfig, config: TrainConfig, *, with_reference: bool, plays: bool
) -> TrainingModels:
    """`plays` says whether the run will play episodes, which need the observer and the judge."""
    set_seed(config.seed)  # A LoRA starts from the same values on every rank.
    if Path(model.model).exists():  # A LoRA must find its base from any working directory.
        model = replace(model, model=str(Path(model.model).resolve()))
    with memory_advice("loading the model", "its size, or set beta to 0, which keeps no reference"):
        models = TrainingModels(*load_model(model), model, env, config, with_reference=with_reference)
        if plays:
            load_assistants(models.policy)
    gc.collect()  # Micro-batches are sized by the memory that is free.
    return models


def _sample_values(model: Any) -> torch.Tensor:
    """Some values from all over each weight."""
    flat = [weight.detach().flatten() for weight in model.parameters()]
    return torch.cat([values[:: len(values) // 61 + 1].bfloat16() for values in flat])


def _gathered(weights: list[torch.nn.Parameter]) -> AbstractContextManager[Any]:
    """Inside this block, which all ranks must enter, weights that ZeRO-3 has sharded are whole."""
    if not any(hasattr(weight, "ds_id") for weight in weights):
        return nullcontext()
    from deepspeed.runtime.zero import GatheredParameters

    return GatheredParameters(weights)


def _network(model: Any) -> Any:
    return model.get_base_model() if isinstance(model, PeftModel) else model


def _trainable(module: Any, recurse: bool) -> bool:
    return any(weight.requires_grad for weight in module.parameters(recurse))


def _frozen_twin(network: Any, *, keep_values: bool) -> Any:
    """A copy that shares the weights' memory; with `keep_values`, only of those that training leaves alone."""
    memo = {
        id(p): torch.nn.Parameter(p.data.clone() if keep_values and p.requires_grad else p.data, requires_grad=False)
        for p in network.parameters()
    }
    return copy.deepcopy(network, memo).eval()


def _current_value(module: Any, key: str) -> torch.Tensor:
    """A weight as the sampler needs it: the trainer's own memory, or a copy with the LoRA merged in."""
    with _gathered(list(module.parameters())):
        if isinstance(module, LoraLayer):
            return merged_weight(module)
        weight = getattr(module, key)
        return weight.data.clone() if hasattr(weight, "ds_id") else weight.data


def _with_lora(model: Any, family: type[Family], config: TrainConfig) -> Any:
    linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    inner = {name: name.rpartition(".")[2] for name in linear if name.startswith(f"{family.language_model}.layers.")}
    known = set(inner.values())
    if not config.lora_target_modules or not set(config.lora_target_modules) <= known:
        raise InputError(f"lora_target_modules must be among {sorted(known)}, got {config.lora_target_modules}")
    targets = [name for name, last in inner.items() if last in config.lora_target_modules]
    targets += [name for name in linear if config.train_vision and name.startswith(family.vision_tower)]
    # Whole paths, whatever the layer's number: a bare name such as up_proj would match the vision tower too.
    pattern = "|".join(sorted({re.sub(r"(?<=\.)\d+(?=\\\.)", r"\\d+", re.escape(name)) for name in targets}))
    lora = LoraConfig(r=config.lora_r, lora_alpha=config.lora_alpha, target_modules=pattern)
    # The adapters compute in the model's precision, and get fp32 master weights like any other weight.
    return get_peft_model(model, lora, autocast_adapter_dtype=False)
