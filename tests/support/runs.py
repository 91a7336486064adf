"""Start training commands, and read what they leave."""

import json
import os
import socket
import sys
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import foveate.configs
import pytest
import torch
from foveate.engine.loading import load_model
from foveate.engine.plain import chat_messages, plain_logprobs, processor_inputs
from foveate.env import EnvConfig
from foveate.policy import ModelConfig
from foveate.rewards import RewardConfig
from foveate.rl.config import GrpoConfig
from foveate.rl.grpo import Grpo
from foveate.scripts.cli import main
from foveate.training.gradients import accumulate_gradients, make_packs
from foveate.training.loop import train
from foveate.training.models import TrainingModels
from foveate.training.parts import assemble
from foveate.training.run import Run
from safetensors.torch import load_file

ENV = EnvConfig(max_new_tokens=112)
SMALL_PIPELINE = (
    "--use_cpu --max_new_tokens 130 --max_turns 2 --frames_per_turn 1 --teacher_temperature 3 --tries 12 "
    "--sft_epochs 1 --max_steps 2 --eval_steps 1 --questions_per_step 2 --num_generations 2 --lora_r 2"
)


def run(command, model, data, out, flags=""):
    main([command, "--model", str(model), "--data", str(data), "--output_dir", str(out), "--use_cpu", *flags.split()])


def logged(out):
    entries = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    return [entry for entry in entries if "loss" in entry], [entry for entry in entries if "eval_accuracy" in entry]


def models_for(model, config, reference=False, bf16=False):
    """With no store of embeddings, so that every frame is read from its video."""
    model_config = ModelConfig(model=model, use_cpu=True, bf16=bf16, embedding_gb=0)
    return TrainingModels(*load_model(model_config), model_config, ENV, config, with_reference=reference)


def grpo_stage(model, questions, out, bf16=False, **settings):
    config = GrpoConfig(output_dir=str(out), questions_per_step=2, num_generations=4, **settings)
    return Grpo(models_for(model, config, True, bf16), questions, config, RewardConfig())


def fit(stage):
    train(stage, Run(asdict(stage.config)))


def first_gradient(stage):
    """The first step, up to the optimizer's turn."""
    with assemble(stage) as training:
        items = training.schedule.items_of(0)
        batch = stage.make_batch(0, items, [])
        packs, unreadable = accumulate_gradients(training, batch, make_packs(training, batch), True, batch.metrics)
        training.note_faults(1, items, batch, unreadable)
    grads = dict(zip(training.masters.weights, training.masters.grads))
    return SimpleNamespace(batch=batch, packs=packs, loss=batch.metrics.means()["loss"], grads=grads)


def plain_score(model, policy, observation, reply, **options):
    inputs = processor_inputs(policy.family, [chat_messages(observation)])
    return plain_logprobs(model, inputs, reply, policy.lm.banned_ids, **options)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def launch_line(name, ranks=2):
    """The command and the environment that start a script on `ranks` CPU ranks."""
    port = free_port()
    file = Path(foveate.configs.__file__).parent / "accelerate" / f"{name}.yaml"
    flags = f"--config_file {file} --num_processes {ranks} --main_process_ip 127.0.0.1 --main_process_port {port}"
    env = {"OMP_NUM_THREADS": "1"}
    env |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    return [sys.executable, "-m", "accelerate.commands.launch", *flags.split()], os.environ | env


def tensors(run):
    """The final model's, and the masters and moments of the last checkpoint."""
    last = max(run.glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))
    files = [*run.glob("*.safetensors"), *last.glob("state/*.safetensors")]
    return {f"{path.name}:{key}": value for path in files for key, value in load_file(path).items()}


def assert_same_run(found, expected, tolerance=1e-4):
    found_tensors = tensors(found)
    expected_tensors = tensors(expected)
    torch.testing.assert_close(found_tensors, expected_tensors, atol=tolerance, rtol=0)
    print(found.name, max((found_tensors[key] - value).abs().max().item() for key, value in expected_tensors.items()))
    # The weights alone would not show a gradient that is too large by a factor: Adam and clipping both undo it.
    for step, same in zip(logged(found)[0], logged(expected)[0], strict=True):
        names = same.keys() - {"micro_batches", "sampler_gap"} - {name for name in same if name.startswith("time/")}
        for name in names:
            assert step[name] == (None if same[name] is None else pytest.approx(same[name], 1e-3, 1e-5)), name


def unfinished(folder, names):
    """What a run lacks if it was killed before its last checkpoint."""
    last = max((name for name in names if name.startswith("checkpoint-")), default=None)
    return [last, "config.json", "adapter_config.json"] if last else []
