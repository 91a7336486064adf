"""The GPU's own branches, run on the CPU with stand-ins for the two things that need the hardware."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace

import pytest
import torch
import torch.nn.functional as F
from foveate.engine.attention import FlashSegments
from foveate.env import EnvConfig
from foveate.policy import ModelConfig, load_policy, roll_out
from foveate.policy.check import sample_observations
from foveate.policy.parity import measure_parity
from parity import FakeGraphs
from torch.nn.attention.bias import causal_lower_right


def varlen_attention(q, k, v, query_starts, key_starts, max_q, max_k, causal, scale):
    """FlashAttention's contract, one segment at a time."""
    assert (max_q, max_k) == (max(2, query_starts.diff().max()), key_starts.diff().max())
    assert query_starts.dtype == key_starts.dtype == torch.int32
    outputs = []
    splits = (x.split(starts.diff().tolist()) for x, starts in ((q, query_starts), (k, key_starts), (v, key_starts)))
    for segment in zip(*splits):
        mask = causal_lower_right(len(segment[0]), len(segment[1]))._materialize() if causal else None
        heads_first = (x.transpose(0, 1) for x in segment)
        outputs.append(F.scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=True).transpose(0, 1))
    return torch.cat(outputs)


@pytest.fixture
def flash_on_the_cpu(monkeypatch):
    """Registered under PyTorch's own operators, so that our calls are checked against their signatures."""

    def forward(q, k, v, query_starts, key_starts, max_q, max_k, dropout, causal, debug, scale=None):
        out = varlen_attention(q, k, v, query_starts, key_starts, max_q, max_k, causal, scale)
        return out, q.new_zeros(q.shape[1], q.shape[0]), *(torch.empty(0) for _ in range(3))

    def backward(grad, q, k, v, out, logsumexp, q_starts, k_starts, max_q, max_k, dropout, causal, *_, scale=None):
        assert out.shape == q.shape and logsumexp.shape == (q.shape[1], q.shape[0])
        # A kernel runs below autograd, which is switched off in its thread.
        with ThreadPoolExecutor(1) as pool:
            attend = lambda *qkv: varlen_attention(*qkv, q_starts, k_starts, max_q, max_k, causal, scale)  # noqa: E731
            return pool.submit(torch.autograd.functional.vjp, attend, (q, k, v), grad).result()[1]

    for module in ("language_model", "models.qwen_vision"):
        monkeypatch.setattr(f"foveate.engine.{module}.plan_attention", lambda *args: FlashSegments.plan(*args[:3]))
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", forward, "CPU")
        library.impl("_flash_attention_backward", backward, "CPU")
        yield


def test_flash_plans_and_padded_batches_equal_plain_transformers(flash_on_the_cpu, qwen, tmp_path):
    policy = load_policy(ModelConfig(model=qwen, use_cpu=True))
    policy.sampler._graphs, policy.sampler.prefill_tokens = FakeGraphs(), 700
    weights = [weight.requires_grad_() for weight in policy.lm.network.parameters()]
    observations = sample_observations(tmp_path, policy.env_config, policy.cost)
    parity = measure_parity(policy, observations + observations[:2], weights, 700)  # 18 rows pass through 3 buckets
    assert max(astuple(parity)) < 1e-4, parity


def test_frame_workers_leave_other_threads_their_cores(qwen):
    """On a GPU the backward pass has a thread of its own, and compiled layers guard on its thread count."""
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert load_policy(qwen).frame_loader.pool.submit(torch.get_num_threads).result() == 1
        assert ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(before)


def test_a_cache_is_freed_before_a_larger_one_is_made(qwen, questions, monkeypatch):
    policy = load_policy(ModelConfig(model=qwen, use_cpu=True), EnvConfig(max_turns=1, max_new_tokens=2))
    caches, new_cache = [], policy.lm.new_cache

    def watched(slots):
        assert not any(cache() is not None for cache in caches)
        cache = new_cache(slots)
        caches.append(weakref.ref(cache[0][0]))
        return cache

    monkeypatch.setattr(policy.lm, "new_cache", watched)
    monkeypatch.setattr("foveate.engine.sampling.sampler._CPU_CACHE_BYTES", 1)  # One reply a wave.
    list(roll_out(policy, [questions[0], replace(questions[1], question="long " * 200)]))
    assert len(caches) == 2
