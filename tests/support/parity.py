"""Load a tiny policy, and compare its fast path with plain transformers."""

import re
from dataclasses import astuple, replace
from types import SimpleNamespace

from foveate.env import EnvConfig, VideoEnv
from foveate.policy import ModelConfig, load_policy
from foveate.policy.check import sample_observations
from foveate.policy.parity import measure_parity


def cpu_policy(model, batch_size=256, **env):
    return load_policy(ModelConfig(model=model, use_cpu=True, batch_size=batch_size), EnvConfig(**env))


def first_observation(policy, question):
    return VideoEnv([question], policy.env_config, policy.cost).reset()[0]


def assert_parity(model, folder, budget, tower=False):
    policy = cpu_policy(model)
    policy.sampler.prefill_tokens = budget
    policy.frame_loader.tower.tokens_per_pass = 200
    parts = [policy.lm.network] if tower else [policy.lm.body, policy.lm.head]
    # Without RoPE a key's bias cancels in the softmax, so its gradient is nothing but rounding.
    cancels = re.compile(r"vision_(tower|model).*k_proj.bias")
    weights = {weight for part in parts for name, weight in part.named_parameters() if not cancels.search(name)}
    for weight in weights:
        weight.requires_grad_()
    observations = sample_observations(folder, policy.env_config, policy.cost)
    mixed = replace(observations[0], parts=observations[0].parts + observations[2].parts)  # frames of both shapes
    bare = replace(observations[0], parts=("No frames.",), instructions="", plain_form=None)
    parity = measure_parity(policy, [*observations, mixed, bare], list(weights), budget)
    print(parity)
    assert max(astuple(parity)) < 1e-4, parity


class FakeGraphs:
    def capture(self, forward, batch):
        """Like a graph, each replay overwrites one buffer."""
        logits = forward()
        return SimpleNamespace(replay=lambda: logits.copy_(forward())), logits
