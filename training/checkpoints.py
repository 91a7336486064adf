"""Write and read a checkpoint's contents. They are the same however the run was launched, so any launch can resume."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from ..errors import InputError
from ..storage.agent import save_agent
from ..storage.records import read_record
from .master_weights import STATE_KEYS, MasterWeights
from .models import TrainingModels
from .ranks import on_first_rank, rank, rank_count, run_on_all_ranks
from .run import MANIFEST, STATE, flush


def save_model(models: TrainingModels, folder: Path) -> None:
    state = models.state_dict()

    def write() -> None:
        models.model.save_pretrained(str(folder), state_dict=state)
        models.processor.save_pretrained(folder)
        save_agent(models.policy.env_config, folder)

    on_first_rank(write)


def save_masters(masters: MasterWeights, folder: Path) -> None:
    """One file for each weight, with the ranks taking turns: they write at once, and hold one weight at a time."""
    names, own = list(masters.weights), {}

    def write() -> None:
        while own:
            path, tensors = own.popitem()
            path.parent.mkdir(exist_ok=True)
            save_file(tensors, path)
            flush([path])

    for index, name in enumerate(names):
        state = {key: masters.get_state(name, key) for key in STATE_KEYS}
        if index % rank_count() == rank():
            own[_file(folder, name)] = {key: tensor.to("cpu", copy=True) for key, tensor in state.items()}
        if (index + 1) % rank_count() == 0 or name == names[-1]:
            run_on_all_ranks(write)


def load_masters(masters: MasterWeights, folder: Path) -> None:
    if {_file(folder, name) for name in masters.weights} != set((folder / STATE).glob("*.safetensors")):
        raise InputError(f"{folder} trained other weights; use its use_peft, lora_target_modules and train_vision")

    def saved(name: str, key: str) -> torch.Tensor:
        with safe_open(_file(folder, name), "pt") as file:
            value, weight = file.get_tensor(key), masters.weights[name]
        if value.shape != getattr(weight, "ds_shape", weight.shape):
            raise InputError(f"{name} has another shape in {folder}; use its lora_r")
        return value

    masters.restore(saved, read_record(folder / MANIFEST)["updates"])


def _file(folder: Path, name: str) -> Path:
    return folder / STATE / f"{name}.safetensors"
