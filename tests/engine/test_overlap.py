"""As on a GPU, episodes begin their next turn while the others' replies are still being decoded."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from foveate.engine.sampling.decode_step import DecodeStep
from foveate.engine.sampling.sampler import GPU_WAIT_STEPS
from foveate.policy import SamplingConfig, roll_out
from foveate.policy.local import LocalPolicy
from foveate.scripts.bench.cases import GPU_CASES
from foveate.scripts.bench.workload import Workload
from parity import FakeGraphs, cpu_policy

SAMPLING = SamplingConfig(temperature=1)


def completions(trajectories):
    return {
        (trajectory.question.id, trajectory.episode, number): turn.completion
        for trajectory in trajectories
        for number, turn in enumerate(trajectory.turns)
    }


def play(policy, questions):
    return roll_out(policy, questions[:2], SAMPLING, episodes=3, probe=True)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, completion in found.items():
        assert completion.example.reply == expected[key].example.reply
        assert np.array_equal(completion.example.allowed, expected[key].example.allowed)
        assert completion.logprobs == pytest.approx(expected[key].logprobs, abs=1e-4)
        assert completion.option_logprobs == pytest.approx(expected[key].option_logprobs, abs=1e-4)


@pytest.fixture
def policy(tuned):
    policy = cpu_policy(tuned, 4, max_turns=3, max_new_tokens=112)
    policy.sampler.wait_steps = 3
    return policy


@pytest.fixture(scope="module")
def in_rounds(tuned, questions):
    return completions(play(cpu_policy(tuned, max_turns=3, max_new_tokens=112), questions))


@pytest.mark.parametrize("cache_tokens", [10**6, 3000])
def test_replies_that_join_others_are_the_same(policy, questions, in_rounds, monkeypatch, cache_tokens):
    cache_bytes = cache_tokens * policy.lm.cache_bytes_per_token
    monkeypatch.setattr("foveate.engine.sampling.sampler._CPU_CACHE_BYTES", cache_bytes)
    sampler = policy.sampler
    sampler._graphs = FakeGraphs()
    joins = []
    reserve = sampler._reserve

    def watched(needed):
        if sampler._replies.live:
            joins.append(needed.slots > sampler._capacity.slots)
            assert needed.slots <= cache_tokens
        return reserve(needed)

    monkeypatch.setattr(sampler, "_reserve", watched)
    assert_same(completions(play(policy, questions)), in_rounds)
    assert set(joins) == {True, False}  # The cache had to grow under some live replies, and not under others.


def test_a_rollout_survives_a_release_and_leaves_nothing_when_dropped(policy, questions, in_rounds):
    dropped = play(policy, questions)
    next(dropped)
    assert policy.sampler._replies.live
    dropped.close()
    assert policy.sampler.proceed() == {}

    played = play(policy, questions)
    first = next(played)
    policy.release()
    assert_same(completions([first, *played]), in_rounds)


def test_a_replaced_complete_is_still_called(policy, questions):
    complete = policy.complete
    policy.complete = lambda requests: [replace(result, text="mine") for result in complete(requests)]
    [trajectory] = roll_out(policy, questions[:1])
    assert {turn.completion.text for turn in trajectory.turns} == {"mine"}


def test_the_uneven_case_takes_at_most_650_decoding_steps(tmp_path):
    """Every question has the same lengths, so one stands for the eight. In rounds they take 1,107 steps."""
    shape = replace(GPU_CASES["grpo"]["uneven"].shape, model="tiny", video_sizes=((56, 56),))
    work = Workload(shape, tmp_path)
    policy = LocalPolicy(*work.model(), work.model_config, shape.env_config)
    policy.sampler.wait_steps = GPU_WAIT_STEPS
    policy.sampler.stop_id = -1
    policy.submit = work.scripted(policy.submit)
    with mock.patch.object(DecodeStep, "advance", autospec=True, side_effect=DecodeStep.advance) as advance:
        played = completions(roll_out(policy, work.questions(0, 1), SamplingConfig(constrain=False), episodes=8))
    assert len(played) == sum(shape.episode_turns)
    assert all(each.reply_tokens == work.reply_tokens(episode, turn) for (_, episode, turn), each in played.items())
    assert advance.call_count <= 650
