"""What ZeRO needs on a GPU, as far as one rank on the CPU shows it."""

import os
import subprocess
import sys

import pytest
from runs import free_port

SET_UP = """
import sys
import torch
from foveate.engine.loading import load_model
from foveate.env import EnvConfig
from foveate.policy import ModelConfig
from foveate.training.config import TrainConfig
from foveate.training.models import TrainingModels
from foveate.training.ranks import PATIENCE
from foveate.training.zero import ZeroMasterWeights

torch.distributed.init_process_group("gloo")
model = ModelConfig(model=sys.argv[1], use_cpu=True, compile=True)
config = TrainConfig(output_dir="", train_vision=True)
models = TrainingModels(*load_model(model), model, EnvConfig(), config, with_reference=False)
odd = torch.nn.Parameter(torch.ones(3))  # Like the 3,420 values of a real tower's bias, it fills no 16 bytes evenly.
models.lm.body.register_parameter("odd", odd)
weights = dict(models.network.named_parameters())
masters = ZeroMasterWeights(weights, torch.optim.AdamW(weights.values()), 1.0, models.lm, {"stage": 2})
masters.prepare(updates=0)

assert not torch._dynamo.utils.counters["stats"]["unique_graphs"], "the filler pass was compiled"
assert models.lm.compiled and models.lm.tower.compiled
assert {weight.data_ptr() % 16 for weight in weights.values()} == {0}
assert all(torch.equal(masters.get_state(name, "master"), weight) for name, weight in weights.items())
group = masters.engine.optimizer.dp_process_group
assert group._get_backend(torch.device("cpu")).options._timeout == PATIENCE
"""


def test_zero_aligns_weights_waits_patiently_and_compiles_no_filler(qwen):
    pytest.importorskip("deepspeed")
    one_rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "DS_ACCELERATOR": "cpu"}
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = [sys.executable, "-c", SET_UP, qwen]
    result = subprocess.run(command, env=os.environ | one_rank | address, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
