"""A job's result does not depend on when it comes, on the cache's size, or on what the other jobs do."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from foveate.engine.sampling.jobs import Job
from foveate.engine.sequences import Example, Tokens
from foveate.env import VideoError
from parity import FakeGraphs, cpu_policy, first_observation


def random_job(rng, prompts_with_frames, grammar):
    """Most prompts are text of two tokens, so that they share prefixes."""
    length = rng.randint(2, 40)
    prompt = Tokens(np.array(rng.choices([30, 31], [3, 1], k=length)), np.tile(np.arange(length), (3, 1)), ())
    if rng.random() < 0.2:
        prompt = rng.choice(prompts_with_frames)
    max_new_tokens = rng.choice([0, 1, 2, 5, 9, 20])
    has_probe = max_new_tokens == 0 or rng.random() < 0.3
    return Job(
        prompt=prompt,
        max_new_tokens=max_new_tokens,
        temperature=rng.choice([0.0, 1.0]),
        seed=rng.randrange(2**62),
        grammar=rng.choice([None, grammar]),
        probes=[Example(prompt, [40, 41])] if has_probe else [],
    )


def run_together(sampler, jobs):
    sampler.submit(jobs)
    results = {}
    while ended := sampler.proceed():
        results |= ended
    return results


def run_staggered(sampler, jobs, rng):
    """Jobs come a few at a time, and now and then the cache is released under them."""
    unsent = list(jobs)
    results = {}
    while len(results) < len(jobs):
        count = rng.randint(1, 8)
        sampler.submit(unsent[:count])
        del unsent[:count]
        ended = sampler.proceed()
        assert ended and ended.keys().isdisjoint(results)
        results |= ended
        if rng.random() < 0.05:
            sampler.release()
    return results


@pytest.mark.parametrize("seed", range(4))
def test_staggered_jobs_get_the_results_of_jobs_that_come_together(qwen, questions, monkeypatch, seed):
    rng = random.Random(seed)
    policy = cpu_policy(qwen, 20)
    readable, unreadable = (first_observation(policy, question) for question in questions[:2])
    prompts_with_frames = [policy.renderer.prompt(observation) for observation in (readable, unreadable)]
    jobs = [random_job(rng, prompts_with_frames, readable.grammar) for _ in range(36)]
    jobs[20] = replace(jobs[20], prompt=prompts_with_frames[1], max_new_tokens=2)

    def read_frames(frames):
        if frames[0] in unreadable.frames:
            raise VideoError("damaged")
        return [frame.pixels() for frame in frames]

    monkeypatch.setattr("foveate.engine.vision.loader.read_frames", read_frames)
    expected = run_together(cpu_policy(qwen).sampler, jobs)
    assert isinstance(expected[jobs[20]], VideoError)

    new_cache = policy.lm.new_cache  # Reading a slot that was never written must show.
    policy.lm.new_cache = lambda slots: [(k.fill_(torch.nan), v.fill_(torch.nan)) for k, v in new_cache(slots)]
    cache_bytes = [200, 10**5][seed % 2] * policy.lm.cache_bytes_per_token
    monkeypatch.setattr("foveate.engine.sampling.sampler._CPU_CACHE_BYTES", cache_bytes)
    policy.sampler._graphs = FakeGraphs()
    policy.sampler.wait_steps = rng.choice([1, 2, 5])
    policy.sampler.prefill_tokens = rng.choice([30, 2048])

    for job, found in run_staggered(policy.sampler, jobs, rng).items():
        assert type(found) is type(expected[job])
        if not isinstance(found, VideoError):
            assert found.reply == expected[job].reply
            assert np.array_equal(found.allowed, expected[job].allowed)
            assert found.logprobs == pytest.approx(expected[job].logprobs, abs=1e-4)
            assert found.probe_logprobs == pytest.approx(expected[job].probe_logprobs, abs=1e-4)
