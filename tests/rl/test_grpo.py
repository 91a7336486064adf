"""The watch for collapse, and GRPO called from Python."""

from dataclasses import replace

import pytest
import torch
from foveate.env import EnvConfig
from foveate.errors import InputError
from foveate.policy import ModelConfig
from foveate.policy.local import LocalPolicy
from foveate.rewards import RewardConfig
from foveate.rl.collapse import CollapseWatch, summary_variety
from foveate.rl.config import GrpoConfig
from foveate.rl.run import train_grpo
from foveate.storage.records import read_records
from foveate.tasks import DataConfig
from launched import scripted
from runs import grpo_stage, logged


def test_summary_variety_by_hand():
    assert summary_variety({"a": ["Frames 1, 5: a dog."], "b": ["frames 22, 30, 41: a dog"]}) == 0
    assert summary_variety({"a": ["a dog", "a dog"], "b": ["a cat", "a dog"]}) == pytest.approx((2 / 3 + 0) / 2)
    assert summary_variety({"a": ["собака"], "b": ["кошка"]}) == 1
    assert summary_variety({"a": ["a dog", "a cat"], "b": []}) is None


def test_a_collapse_is_named_once_and_only_if_it_lasts():
    watch = CollapseWatch(EnvConfig())
    rates = [0, 0, 0, 0, 0.5, 0, 0, 0, 0, 0, 0, 0.5, 0, 0, 0, 0, 0]
    warnings = [watch.note({"look_rate": rate, "summary_variety": 0.4}) for rate in rates]
    assert [batch for batch, said in enumerate(warnings) if said] == [9]
    assert "stopped looking" in warnings[9][0] and "stop_beta" in warnings[9][0]


@pytest.mark.parametrize("env", [EnvConfig(agent="uniform"), EnvConfig(max_turns=1)])
def test_an_agent_that_cannot_look_is_not_warned(env):
    watch = CollapseWatch(env)
    assert not any(watch.note({"look_rate": 0}) for _ in range(20))


@pytest.mark.parametrize(("memory", "questions_per_step"), [("summary", 3), ("summary", 1), ("none", 3)])
def test_a_stock_summary_is_measured_and_named(
    qwen, questions, tmp_path, monkeypatch, capsys, memory, questions_per_step
):
    monkeypatch.setattr(LocalPolicy, "complete", scripted)
    given = [replace(question, id=name) for question, name in zip(questions, ("short", "long", "long too"))]
    config = GrpoConfig(
        output_dir=str(tmp_path), max_steps=6, questions_per_step=questions_per_step, num_generations=2, beta=0
    )
    env = EnvConfig(max_new_tokens=2, memory=memory)
    model = ModelConfig(model=qwen, use_cpu=True)
    train_grpo(model, DataConfig(data="unread"), config, RewardConfig(), env, questions=given, eval_questions=given[:1])

    steps, [evaluation] = logged(tmp_path)
    measurable = memory == "summary" and questions_per_step > 1
    assert [step.get("summary_variety") for step in steps] == [0 if measurable else None] * 6
    assert capsys.readouterr().err.count("the same summary") == (1 if measurable else 0)
    assert sum(step["look_rate"] for step in steps) == pytest.approx(4)
    assert (evaluation["step"], evaluation["eval_questions"]) == (6, 1)
    assert read_records(tmp_path / "trajectories.jsonl")[0]["question"]["id"] in ("short", "long", "long too")


@pytest.mark.parametrize(("bf16", "limit"), [(False, 1e-3), (True, 0.05)])
def test_the_sampler_gap_is_as_tight_as_the_precision_allows(qwen, questions, tmp_path, bf16, limit):
    stage = grpo_stage(qwen, questions, tmp_path, bf16=bf16)
    assert (stage.models.lm.dtype == torch.bfloat16) == bf16
    stage.check(1, {"sampler_gap": 0.9 * limit})
    with pytest.raises(InputError, match=rf"max_sampler_gap \({limit}\)"):
        stage.check(1, {"sampler_gap": 1.1 * limit})
