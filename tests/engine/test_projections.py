"""The sampler's fused projections follow the trained weights, and hold no second copy of them."""

import pytest
import torch
from foveate.engine.loading import load_model
from foveate.engine.projections import LayerProjections
from foveate.env import EnvConfig
from foveate.policy import ModelConfig, load_policy
from foveate.training.config import TrainConfig
from foveate.training.models import TrainingModels


def held_bytes(*networks):
    storages = {weight.untyped_storage() for network in networks for weight in network.parameters()}
    return sum(storage.nbytes() for storage in storages)


def test_a_loaded_policy_decodes_with_fused_products(qwen):
    for layer in load_policy(ModelConfig(model=qwen, use_cpu=True)).lm.body.layers:
        assert all(group.weight is not None for group in LayerProjections.of(layer))


@pytest.mark.parametrize(
    ("settings", "fused"),
    [
        ({"use_peft": False}, [True, True]),
        ({"use_peft": True}, [True, True]),
        ({"use_peft": True, "lora_target_modules": ("q_proj", "v_proj")}, [False, True]),
    ],
    ids=["full", "lora", "part of a group"],
)
def test_fused_products_equal_the_trained_layers_and_cost_no_memory(qwen, settings, fused):
    model = ModelConfig(model=qwen, use_cpu=True)
    config = TrainConfig(output_dir="", **settings)
    models = TrainingModels(*load_model(model), model, EnvConfig(), config, with_reference=False)
    networks = (models.network, models.policy.lm.network)
    weight_bytes = sum(weight.nbytes for weight in models.network.parameters())
    generator = torch.Generator().manual_seed(0)
    for weight in models.network.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn(weight.shape, generator=generator)
    x = torch.randn(3, models.lm.config.hidden_size, generator=generator)

    with models.sampling() as policy, torch.no_grad():
        sampled = LayerProjections.of(policy.lm.body.layers[-1])
        trained = LayerProjections.of(models.lm.body.layers[-1])
        assert [group.weight is not None for group in sampled] == fused
        for ours, theirs in zip(sampled, trained):
            torch.testing.assert_close(list(ours(x)), [linear(x) for linear in theirs.linears])
        if not config.use_peft:
            assert held_bytes(*networks) == weight_bytes
    assert held_bytes(*networks) == weight_bytes
