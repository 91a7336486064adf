"""The exact KL term in a real update, and its annealing."""

from dataclasses import replace

import pytest
import torch
from foveate.engine.logprobs import AllowedTokens, masked
from foveate.engine.packing import pack
from foveate.errors import InputError
from foveate.policy.local import LocalPolicy
from foveate.rl.config import GrpoConfig
from foveate.training.gradients import accumulate_gradients, make_packs
from foveate.training.loop import take_steps
from foveate.training.metrics import Metrics
from foveate.training.parts import assemble, trained_weights
from launched import scripted
from runs import grpo_stage, models_for


@pytest.fixture
def short_episodes(questions, monkeypatch):
    """Two questions, whose episodes take one and four turns of six tokens."""

    def complete(policy, requests):
        return scripted(
            policy, [replace(request, max_new_tokens=min(request.max_new_tokens, 6)) for request in requests]
        )

    monkeypatch.setattr(LocalPolicy, "complete", complete)
    return [replace(question, id=name) for question, name in zip(questions, ("short", "long"))]


def dense_logprobs(models, examples, temperature):
    """[reply tokens, vocabulary], from one pass and with no chunks."""
    [(whole, features)] = models.policy.frame_loader.stream(pack([example.inputs for example in examples], 10**6))
    logits = models.lm.head(models.lm.reply_states(whole, features, examples)) + models.lm.bias
    allowed = AllowedTokens.of([examples[index] for index in whole.indices], logits.device)
    return masked(logits.double() / temperature, allowed.bitmasks[allowed.index]).log_softmax(-1)


@pytest.mark.parametrize("use_peft", [False, True])
def test_a_later_update_has_the_dense_gradient_and_runs_no_reference(qwen, short_episodes, tmp_path, use_peft):
    settings = {"kl_type": "exact", "beta": 2, "temperature": 0.8, "micro_batch_tokens": 600}
    stage = grpo_stage(qwen, short_episodes, tmp_path, use_peft=use_peft, **settings)
    weights = trained_weights(stage.models.network)
    with assemble(stage) as training:
        batch = stage.make_batch(0, [0, 1], [])
        batch.advantages = [0] * len(batch.examples)
        packs = make_packs(training, batch)
        accumulate_gradients(training, batch, packs, True, batch.metrics)
        assert batch.metrics.means()["kl"] == 0 and len(packs) > 1
        assert not any(grad.any() for grad in training.masters.grads)

        with torch.no_grad():
            for weight in weights.values():
                weight.add_(0.03 * torch.randn_like(weight))
        stage.models.reference.read = None
        metrics = Metrics()
        accumulate_gradients(training, batch, packs, False, metrics)

    plain = models_for(qwen, stage.config)
    with torch.no_grad():
        log_q = dense_logprobs(plain, batch.examples, 0.8)
    plain.network.load_state_dict(stage.models.network.state_dict())
    kl = (log_q.exp() * (log_q - dense_logprobs(plain, batch.examples, 0.8))).sum(-1).mean()
    (2 * kl).backward()
    assert kl > 1e-3 and metrics.means()["kl"] == pytest.approx(kl.item(), abs=1e-5)
    for name, grad in zip(training.masters.weights, training.masters.grads):
        torch.testing.assert_close(grad, plain.network.get_parameter(name).grad, atol=1e-5, rtol=0)
    assert max(grad.abs().max() for grad in training.masters.grads) > 1e-3


def test_beta_and_the_learning_rate_fall_together_by_batch(qwen, short_episodes, tmp_path):
    schedule = {"anneal_to": 0.04, "anneal_start": 0.2, "anneal_end": 0.6, "lr_scheduler_type": "constant"}
    stage = grpo_stage(qwen, short_episodes[:1], tmp_path, beta=0.1, num_iterations=2, max_steps=10, **schedule)
    with assemble(stage) as training:
        list(take_steps(training))
    factors = [1, 1, 1, 1, 0.2, 0.2, 0.04, 0.04, 0.04, 0.04]
    assert [step["beta"] / 0.1 for step in training.log.history] == pytest.approx(factors)
    assert [step["learning_rate"] / 1e-6 for step in training.log.history] == pytest.approx(factors)


def test_nothing_is_annealed_by_default_and_the_end_must_follow_the_start():
    assert {GrpoConfig(output_dir="").annealing(share / 10) for share in range(11)} == {1}
    with pytest.raises(InputError, match=r"anneal_start \(0.6\) must be below anneal_end \(0.5\)"):
        GrpoConfig(output_dir="", anneal_start=0.6)


@pytest.mark.parametrize(("num_iterations", "save_steps"), [(1, 100), (3, 102), (4, 100), (150, 150)])
def test_checkpoints_wait_for_the_end_of_a_batch(num_iterations, save_steps):
    assert GrpoConfig(output_dir="", num_iterations=num_iterations).save_steps == save_steps
