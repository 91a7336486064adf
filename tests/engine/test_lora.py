"""Merging a LoRA gives the model that the adapters describe, in either precision."""

import pytest
import torch
from foveate.engine.loading import load_model
from foveate.engine.lora import merge_lora, merged_weight
from foveate.errors import InputError
from foveate.policy import ModelConfig, load_policy
from foveate.scripts.cli import main
from foveate.training.config import TrainConfig
from peft import LoraConfig, get_peft_model
from runs import models_for
from transformers import AutoModelForImageTextToText

IDS = torch.arange(10, 40)[None]


def adapted_layer(dtype, size):
    """A layer with the shape and scale of a real one, whose lora_B has values of about `size`."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2048, 512, dtype=dtype))
    get_peft_model(network, LoraConfig(r=32, lora_alpha=64, target_modules=["0"]), autocast_adapter_dtype=False)
    torch.nn.init.normal_(network[0].weight, std=0.025)
    torch.nn.init.normal_(network[0].lora_B["default"].weight, std=size)
    return network[0]


def share_kept(before, after, change):
    """The length of the real change along the intended one, over the intended length."""
    return float(((after.float() - before.float()) * change.float()).sum() / change.float().square().sum())


def with_lora(model, **settings):
    torch.manual_seed(0)
    return get_peft_model(load_model(ModelConfig(model=model, use_cpu=True))[0], LoraConfig(**settings))


@pytest.mark.parametrize("size", [1e-5, 1e-4, 1e-3])
@torch.no_grad()
def test_a_young_lora_survives_bf16(size):
    """Rounding to the nearest value keeps 3%, 32% and 99% of these."""
    layer = adapted_layer(torch.bfloat16, size)
    change = layer.get_delta_weight("default")
    merged = merged_weight(layer)
    assert merged.dtype == torch.bfloat16
    assert share_kept(layer.weight, merged, change) == pytest.approx(1, abs=0.03)
    exact = layer.weight.float() + change
    assert ((merged - exact).abs() <= exact.abs() * 2**-7).all()


def test_rounding_is_repeatable_and_leaves_the_random_state_alone():
    layer = adapted_layer(torch.bfloat16, 1e-5)
    first = merged_weight(layer)
    state = torch.manual_seed(1).get_state()
    assert torch.equal(merged_weight(layer), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_nothing_is_rounded_in_fp32_or_by_a_new_lora():
    layer = adapted_layer(torch.float32, 1e-5)
    assert torch.equal(merged_weight(layer), layer.weight + layer.get_delta_weight("default"))
    layer = adapted_layer(torch.bfloat16, 0)
    assert torch.equal(merged_weight(layer), layer.weight)


@torch.no_grad()
def test_rounding_does_not_hide_a_nan():
    layer = adapted_layer(torch.bfloat16, 1e-5)
    layer.lora_B["default"].weight[0] = torch.tensor(0x7FFF, dtype=torch.int16).view(torch.bfloat16)
    assert merged_weight(layer)[0].isnan().all()


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["q_proj"], "use_dora": True},
        {"target_modules": ["q_proj"], "lora_bias": True},
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
@torch.no_grad()
def test_a_merged_model_gives_the_logits_of_the_lora(qwen, settings):
    lora = with_lora(qwen, **settings)
    untrained = lora(input_ids=IDS).logits
    for weight in lora.parameters():
        if weight.requires_grad:
            weight += 0.1 * torch.randn_like(weight)
    expected = lora(input_ids=IDS).logits
    merged = merge_lora(lora)
    assert not any("lora" in name for name in merged.state_dict())
    torch.testing.assert_close(merged(input_ids=IDS).logits, expected, atol=1e-4, rtol=0)
    assert (expected - untrained).abs().max() > 0.01


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_loading_a_lora_on_a_tied_head_leaves_the_embedding_alone(qwen, tmp_path):
    lora = with_lora(qwen, target_modules=["lm_head"], init_lora_weights=False)
    embedding = lora.get_input_embeddings().weight
    assert lora.get_output_embeddings().weight is embedding
    lora.save_pretrained(tmp_path, save_embedding_layers=False)
    network = load_policy(ModelConfig(model=str(tmp_path), use_cpu=True)).lm.network
    assert torch.equal(network.get_input_embeddings().weight, embedding)
    assert torch.equal(network.lm_head.weight, merged_weight(lora.get_output_embeddings()))


@torch.no_grad()
def test_merge_in_bf16_writes_the_weights_that_a_policy_samples_from(qwen, tmp_path):
    lora = with_lora(qwen, target_modules=["q_proj"])
    for name, weight in lora.named_parameters():
        if "lora_B" in name:
            weight.normal_(std=1e-4)
    lora.save_pretrained(tmp_path / "lora")
    main(["merge", "--model", str(tmp_path / "lora"), "--output_dir", str(tmp_path / "merged"), "--bf16"])
    written = AutoModelForImageTextToText.from_pretrained(tmp_path / "merged")
    sampled = load_policy(ModelConfig(model=str(tmp_path / "lora"), use_cpu=True, bf16=True)).lm.network
    torch.testing.assert_close(written.state_dict(), sampled.state_dict(), atol=0, rtol=0)


@torch.no_grad()
def test_a_young_lora_reaches_the_sampler_in_training(qwen, tmp_path):
    models = models_for(qwen, TrainConfig(output_dir=str(tmp_path), use_peft=True), bf16=True)
    layers = {name: layer for name, layer in models.network.named_modules() if hasattr(layer, "lora_B")}
    for layer in layers.values():
        layer.lora_B["default"].weight.normal_(std=1e-4)
    before = torch.cat([layer.weight.flatten() for layer in layers.values()])
    change = torch.cat([layer.get_delta_weight("default").flatten() for layer in layers.values()])
    with models.sampling() as policy:
        after = torch.cat([policy.lm.network.get_submodule(name).weight.flatten() for name in layers])
    assert share_kept(before, after, change) == pytest.approx(1, abs=0.05)
    assert share_kept(before, before + change, change) < 0.5


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_training_merges_a_lora_on_the_head_or_refuses_it(qwen, tmp_path):
    lora = with_lora(qwen, target_modules=["lm_head"], init_lora_weights=False)
    lora.save_pretrained(tmp_path, save_embedding_layers=False)
    with pytest.raises(InputError, match=r"lm_head.*use_peft"):
        models_for(str(tmp_path), TrainConfig(output_dir=""))
    network = models_for(str(tmp_path), TrainConfig(output_dir="", use_peft=False)).network
    assert torch.equal(network.get_input_embeddings().weight, lora.get_input_embeddings().weight)
    assert torch.equal(network.lm_head.weight, merged_weight(lora.get_output_embeddings()))
