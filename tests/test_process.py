"""Process-wide settings change in one function, and nowhere else."""

import os
import subprocess
import sys

import pytest
from foveate.process import configure_process

LOAD_AND_SAMPLE = """
import os, sys
from functools import partial
import peft, torch, torch._dynamo, torch._functorch.config, transformers.modeling_utils

def settings():
    variables = {name: value for name, value in os.environ.items() if "ALLOC" in name}
    compiler = torch._dynamo.config.get_config_copy(), torch._functorch.config.get_config_copy()
    return sys.getswitchinterval(), torch.get_num_threads(), variables, compiler

before = settings()
from foveate.engine.device import maybe_compiled
from foveate.env import EnvConfig
from foveate.policy import ModelConfig, load_policy, roll_out
from foveate.tasks import load_questions

policy = load_policy(ModelConfig(model=sys.argv[1], use_cpu=True), EnvConfig(max_turns=1, max_new_tokens=2))
list(roll_out(policy, load_questions(sys.argv[2])[:1]))
assert settings() == before

torch.compile = lambda function, **_: function
compiler_settings = lambda: (torch._dynamo.config.recompile_limit, torch._functorch.config.activation_memory_budget)
assert maybe_compiled(compiler_settings, True)() == (64, 0.99)
assert settings() == before
"""

COMMAND = """
import os, sys
from foveate.scripts.cli import main

main(["questions", sys.argv[1]])
assert sys.getswitchinterval() < 1e-3
assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True"
assert "torch" not in sys.modules
"""


def run_in_new_process(code, *arguments):
    environment = {name: value for name, value in os.environ.items() if "ALLOC_CONF" not in name}
    result = subprocess.run([sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_importing_loading_and_sampling_change_no_setting(qwen, data):
    run_in_new_process(LOAD_AND_SAMPLE, qwen, data / "questions.jsonl")


def test_a_command_configures_its_process_without_torch(data):
    run_in_new_process(COMMAND, data / "questions.jsonl")


@pytest.mark.parametrize("name", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
def test_the_users_allocator_settings_are_kept(monkeypatch, name):
    monkeypatch.setattr(os, "environ", {name: "max_split_size_mb:64"})
    configure_process()
    assert {key: value for key, value in os.environ.items() if "ALLOC" in key} == {name: "max_split_size_mb:64"}
