"""The check that a run on a GPU begins with."""

import json
import random

import numpy as np
import pytest
import torch
from foveate.engine.attention import PaddedSegments
from foveate.env import EnvConfig
from foveate.errors import InputError
from foveate.policy import ModelConfig, load_policy
from foveate.policy.check import check, require_parity
from foveate.scripts.cli import main
from foveate.training.config import TrainConfig
from runs import models_for


def flags(network):
    return {name: weight.requires_grad for name, weight in network.named_parameters()}


def random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize(
    ("agent", "observed"), [("revise", False), ("blind", False), ("lenswalk", False), ("lenswalk", True)]
)
def test_any_agent_passes_and_is_left_as_it_was(qwen, tmp_path, agent, observed):
    env = EnvConfig(agent=agent, observer=qwen if observed else None)
    policy = load_policy(ModelConfig(model=qwen, use_cpu=True, embedding_dir=str(tmp_path)), env)
    network = policy.lm.network
    weights = {name: weight.clone() for name, weight in network.state_dict().items()}
    files = {path: path.stat().st_size for path in tmp_path.rglob("*")}
    states = random_states()

    require_parity(policy)

    torch.testing.assert_close(network.state_dict(), weights, atol=0, rtol=0)
    assert not any(weight.requires_grad or weight.grad is not None for weight in network.parameters())
    assert policy.lm.checkpointed_layers == 0
    assert policy.frame_loader.bytes == 0
    assert {path: path.stat().st_size for path in tmp_path.rglob("*")} == files
    assert random_states() == states


def test_a_wrong_mask_is_refused(qwen, monkeypatch):
    def unmasked(segments, _causal, device, dtype, _compiled):
        return PaddedSegments.plan(segments, False, device, dtype)

    monkeypatch.setattr("foveate.engine.language_model.plan_attention", unmasked)
    policy = load_policy(ModelConfig(model=qwen, use_cpu=True))
    with pytest.raises(InputError, match=r"differs from plain transformers in logprobs .*--check false"):
        require_parity(policy)
    assert "logprobs" in check(policy)["failed"]
    assert not any(flags(policy.lm.network).values())


@pytest.mark.parametrize("lora", [True, False])
def test_the_sampling_twin_is_compared_with_the_model_under_training(qwen, tmp_path, lora):
    models = models_for(qwen, TrainConfig(output_dir=str(tmp_path), use_peft=lora))
    trained = [weight for weight in models.network.parameters() if weight.requires_grad]
    before = flags(models.network)
    with torch.no_grad():
        for weight in trained:
            weight += 0.02 * torch.randn_like(weight)
    with models.sampling() as policy:
        require_parity(policy)
        require_parity(policy, models.lm)
        assert flags(models.network) == before
        assert all(weight.grad is None for weight in trained)
        for weight in trained:  # The sampler now has stale weights.
            weight.data = weight.data + 0.02 * torch.randn_like(weight)
        with pytest.raises(InputError, match="sampler"):
            require_parity(policy, models.lm)


def test_check_plays_the_agent_to_its_answer_as_ask_does(qwen, capsys):
    command = ["check", "--model", qwen, "--use_cpu", "--max_turns", "2", "--max_new_tokens"]
    main([*command, "100"])
    assert json.loads(capsys.readouterr().out)["unanswered"] == []
    with pytest.raises(SystemExit, match=r"`ask` would fail too.*raise max_new_tokens"):
        main([*command, "2"])
