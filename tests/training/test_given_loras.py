"""Training goes on from a LoRA that was made elsewhere, and a LoRA that we save knows its base."""

import shutil

import pytest
import torch
from adapters import (
    WEIGHTS,
    assert_applied,
    copied,
    edit_json,
    edit_weights,
    loaded,
    logits,
    rename_weights,
    write_lora,
)
from foveate.errors import InputError
from foveate.policy import ModelConfig
from foveate.policy.check import require_parity
from foveate.training.config import TrainConfig
from foveate.training.models import require_trainable_lora
from peft import PeftModel
from runs import models_for
from transformers import AutoModelForImageTextToText

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def take_a_step(models):
    for weight in models.network.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)


def save(models, folder):
    models.model.save_pretrained(str(folder), state_dict=models.state_dict())


@pytest.mark.parametrize(
    ("settings", "train_vision"),
    [
        ({"use_dora": True, "lora_dropout": 0.5}, False),
        ({"lora_bias": True}, False),
        ({"bias": "all"}, False),
        ({"target_modules": ["embed_tokens", "proj"]}, False),
        ({"modules_to_save": ["merger", "lm_head", "embed_tokens"], "more_rows": 3}, False),
        ({"modules_to_save": ["visual"]}, False),
        ({"modules_to_save": ["merger"], "target_modules": ["q_proj", "proj"]}, True),
    ],
    ids=str,
)
def test_the_sampler_and_the_saved_lora_follow_what_is_trained(qwen, tmp_path, settings, train_vision):
    given = write_lora(qwen, tmp_path / "given", **settings)
    rename_weights(tmp_path / "given" / WEIGHTS, lambda name: name.replace("model.language_model.", "model."))
    models = models_for(str(tmp_path / "given"), TrainConfig(output_dir="", train_vision=train_vision), reference=True)
    take_a_step(models)
    models.network.set_attn_implementation("sdpa")
    trained = logits(models.model, models.processor)
    with models.sampling() as policy:
        policy.lm.network.set_attn_implementation("sdpa")
        torch.testing.assert_close(logits(policy.lm.network, models.processor), trained, atol=1e-4, rtol=0)
    models.reference.network.set_attn_implementation("sdpa")
    started = logits(given, models.processor)
    torch.testing.assert_close(logits(models.reference.network, models.processor), started, atol=1e-4, rtol=0)

    save(models, tmp_path / "saved")
    assert_applied(tmp_path / "saved", models.model)
    base = AutoModelForImageTextToText.from_pretrained(qwen)
    base.resize_token_embeddings(models.lm.head.out_features, mean_resizing=False)
    by_peft = PeftModel.from_pretrained(base, tmp_path / "saved", strict_adapter_check="error")
    torch.testing.assert_close(logits(by_peft, models.processor), trained, atol=1e-4, rtol=0)


def test_the_fast_path_runs_adapters_on_patches_and_modules_that_are_trained_whole(qwen, tmp_path):
    write_lora(qwen, tmp_path, target_modules=["q_proj", "patch_embed.proj"], modules_to_save=["merger", "lm_head"])
    models = models_for(str(tmp_path), TrainConfig(output_dir=""))
    take_a_step(models)
    with models.sampling() as policy:
        require_parity(policy, models.lm)
        assert policy.lm.head.weight.data_ptr() == models.lm.head.weight.data_ptr()


def test_a_lora_that_could_not_be_saved_whole_is_refused_before_training(qwen, tmp_path):
    write_lora(qwen, tmp_path / "tokens", trainable_token_indices=[20])
    write_lora(qwen, tmp_path / "norm")
    torch.save({"model.norm.weight": torch.full((64,), 2.0)}, tmp_path / "norm/non_lora_trainables.bin")
    for name, cause in {"tokens": "trainable_token_indices", "norm": "norm.weight"}.items():
        with pytest.raises(InputError, match=f"{cause}.*foveate merge"):
            require_trainable_lora(ModelConfig(model=str(tmp_path / name)), TrainConfig(output_dir=""))
    merged = models_for(str(tmp_path / "norm"), TrainConfig(output_dir="", use_peft=False))
    assert merged.lm.body.norm.weight.tolist() == [2.0] * 64


@pytest.fixture(scope="module")
def trained(qwen, tmp_path_factory):
    """A project with a base model, a LoRA of it, and a LoRA that was trained further from that."""
    project = tmp_path_factory.mktemp("project")
    start = copied(qwen, project / "runs/sft")
    for name in ("runs/first", "runs/grpo/checkpoint-1"):
        models = models_for(str(start), TrainConfig(output_dir="", use_peft=True))
        take_a_step(models)
        start = project / name
        save(models, start)
    return project


@pytest.fixture
def project(trained, tmp_path):
    """A copy that names its own base."""
    project = copied(trained, tmp_path / "old")
    for config in project.rglob("adapter_config.json"):
        edit_json(config, base_model_name_or_path=str(project / "runs/sft"))
    return project


def retrain(model):
    edit_weights(model / "model.safetensors", lambda weights: {name: 1.01 * weights[name] for name in weights})


def base_of(lora):
    return loaded(lora)[0].active_peft_config.base_model_name_or_path


@pytest.mark.parametrize("lora", ["runs/first", "runs/grpo/checkpoint-1"])
def test_a_base_that_was_retrained_is_refused_by_name(project, lora):
    retrain(project / "runs/sft")
    with pytest.raises(InputError, match=f"base model {project}/runs/sft has other weights"):
        loaded(project / lora)
    (project / lora / "foveate_base.json").unlink()  # 0.1.0 and other tools do not write it.
    assert base_of(project / lora) == str(project / "runs/sft")


def test_a_copied_or_moved_project_finds_its_own_base(project, tmp_path):
    copy = copied(project, tmp_path / "elsewhere/new")
    retrain(project / "runs/sft")
    assert base_of(copy / "runs/grpo/checkpoint-1") == str(copy / "runs/sft")
    shutil.rmtree(project)
    assert base_of(copy / "runs/first") == str(copy / "runs/sft")
    retrain(copy / "runs/sft")
    with pytest.raises(InputError, match=f"base model {copy}/runs/sft has other weights"):
        loaded(copy / "runs/first")


def test_a_moved_lora_with_no_hash_is_told_its_likely_base(project, tmp_path):
    moved = project.rename(tmp_path / "new")
    (moved / "runs/first/foveate_base.json").unlink()
    with pytest.raises(InputError, match=f"may be {moved}/runs/sft, set base_model_name_or_path"):
        loaded(moved / "runs/first")
