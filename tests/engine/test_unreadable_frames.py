"""A frame that cannot be decoded fails the sequences that show it, and no others."""

from dataclasses import replace

import pytest
import torch
from foveate.engine.packing import pack
from foveate.engine.sequences import Example
from foveate.env import Video, VideoError
from foveate.policy import Request, SamplingConfig
from parity import cpu_policy, first_observation


def damage(monkeypatch, frame):
    frames_at = Video.frames_at

    def failing(video, seconds):
        if str(video.path) == frame.path and frame.time_s in seconds:
            raise VideoError("damaged")
        return frames_at(video, seconds)

    monkeypatch.setattr(Video, "frames_at", failing)


def test_only_the_jobs_that_show_an_unreadable_frame_fail(qwen, questions, monkeypatch):
    policy = cpu_policy(qwen)
    policy.sampler.prefill_tokens = 200
    observations = [first_observation(policy, question) for question in questions]
    observations.append(replace(observations[1], parts=(observations[1].frames[0], "What is it?"), plain_form=None))
    settings = {"sampling": SamplingConfig(temperature=1), "step": 0, "question_id": "q", "turn": 0}
    requests = [
        Request(observation=observation, max_new_tokens=12, probes="ABC", episode=number, **settings)
        for number, observation in enumerate(observations)
    ]
    with monkeypatch.context() as patch:
        damage(patch, observations[1].frames[1])
        results = policy.complete(requests)
    expected = policy.complete(requests)

    assert isinstance(results[1], VideoError)
    assert expected[1].reply_tokens == 12  # The failure was not remembered.
    for number in (0, 2, 3, 4):
        assert results[number].example.reply == expected[number].example.reply
        assert results[number].option_logprobs == pytest.approx(expected[number].option_logprobs, abs=1e-5)


@pytest.mark.parametrize("encoded", [True, False])
def test_the_update_gets_the_readable_sequences_under_their_own_indices(qwen, questions, monkeypatch, encoded):
    policy = cpu_policy(qwen)
    loader = policy.frame_loader
    lm = policy.lm.on(policy.lm.network, with_tower=not encoded)
    observations = [first_observation(policy, question) for question in questions[:3]]
    examples = [Example(policy.renderer.prompt(observation), range(20, 24)) for observation in observations]
    sequences = [example.inputs for example in examples]
    packs = pack(sequences, 8192)
    damaged = observations[1].frames[2]
    with monkeypatch.context() as patch:
        damage(patch, damaged)
        [loaded] = loader.readable(packs, sequences, encoded)
        [emptied] = loader.readable(pack(sequences[1:2], 8192), sequences[1:2], encoded)
        with pytest.raises(VideoError, match="damaged"):
            list(loader.stream(packs, encoded))

    assert list(loaded.errors) == [damaged]
    assert sorted(loaded.pack.paths) == [0, 2]
    assert not emptied.pack.paths
    [(whole, features)] = loader.stream(packs, encoded)
    expected = dict(zip(whole.paths, lm.logprobs(whole, features, examples)[0].split(4)))
    found = lm.logprobs(loaded.pack, loaded.features, examples)[0]
    torch.testing.assert_close(found, torch.cat([expected[index] for index in loaded.pack.paths]))
