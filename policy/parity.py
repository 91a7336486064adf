"""Measure how far the fast path is from plain transformers, on the same weights and device."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..engine.packing import pack
from ..engine.plain import chat_messages, plain_logprobs, processor_inputs
from ..engine.sequences import Example
from ..env import Observation
from .config import SamplingConfig
from .local import LocalPolicy
from .trajectory import Completion, Request

_TEMPERATURE = 0.9
_EPISODES = 3


@dataclass(frozen=True)
class Parity:
    """The largest differences in fp32. In bf16, where single tokens are noisy, the means."""

    token_mismatches: int
    """Prompts whose ids differ from the processor's."""
    logprobs: float
    sampler: float
    """Between the sampler's log-probabilities and the trainer's."""
    margins: float
    """Between the options' log-probabilities, relative to the first option's."""
    gradients: float
    """The norm of the difference over the norm of the gradient, for the worst weight."""


def measure_parity(
    policy: LocalPolicy, observations: Sequence[Observation], weights: Sequence[torch.Tensor], budget: int = 4096
) -> Parity:
    """Sample several replies to each observation, and score them both ways. `weights` must require gradients."""
    plain, tower = _plain_twin(policy.lm.network), policy.frame_loader.tower
    policy.lm.tower = tower if set(tower.weights) & set(weights) else None
    asked = [observation for observation in observations for _ in range(_EPISODES)]
    completions = _sample(policy, asked)
    examples = [completion.example for completion in completions if completion.example]
    signs = np.resize([1.0, -0.5], len(examples))  # As advantages would weight them.
    fast, fast_gradients = _packed(policy, examples, signs, weights, budget)

    mismatches, logprobs, sampler, margins = 0, [], [], []
    gradients = [torch.zeros_like(weight, dtype=torch.float32) for weight in weights]
    banned = policy.lm.banned_ids
    for i, (observation, completion, example) in enumerate(zip(asked, completions, examples)):
        inputs = processor_inputs(policy.family, [chat_messages(observation)])
        mismatches += inputs["input_ids"][0].tolist() != example.prompt.ids.tolist()
        expected = plain_logprobs(plain, inputs, example.reply, banned, _TEMPERATURE)
        _accumulate(gradients, expected.sum() * signs[i], weights)
        logprobs += (fast[i] - expected.detach()).tolist()
        sampler += (fast[i].cpu() - torch.tensor(completion.logprobs)).tolist()
        if i % _EPISODES == 0:
            with torch.no_grad():
                options = [
                    plain_logprobs(plain, inputs, [*probe.prompt.ids[len(example.prompt) :], *probe.reply], banned)[
                        -len(probe.reply) :
                    ]
                    .sum()
                    .item()
                    for probe in policy.renderer.probes(observation, observation.letters)
                ]
            differences = np.subtract(completion.option_logprobs or [], options)
            margins += list(differences[1:] - differences[0])

    size = np.max if policy.lm.dtype == torch.float32 else np.mean
    errors = [float((a - b).norm() / b.norm().clamp(min=1e-12)) for a, b in zip(fast_gradients, gradients)]
    sizes = [float(size(np.abs(differences))) for differences in (logprobs, sampler, margins)]
    return Parity(mismatches, sizes[0], sizes[1], sizes[2], float(np.max(errors)))


def _sample(policy: LocalPolicy, observations: Sequence[Observation]) -> list[Completion]:
    sampling = SamplingConfig(temperature=_TEMPERATURE, constrain=False)
    requests = [
        Request(
            observation=observation, max_new_tokens=6 + 5 * (i % 4), sampling=sampling, probes=observation.letters,
           
            step=0, question_id="check", episode=i, turn=0,
        )
        for i, observation in enumerate(observations)
    ]  # fmt: skip
    completions = []
    for result in policy.complete(requests):
        if isinstance(result, Exception):
            raise result
        completions.append(result)
    policy.sampler.release()
    return completions


def _packed(
    policy: LocalPolicy, examples: list[Example], signs: np.ndarray, weights: Sequence[torch.Tensor], budget: int
) -> tuple[dict[int, torch.Tensor], list[torch.Tensor]]:
    logprobs, gradients = {}, [torch.zeros_like(weight, dtype=torch.float32) for weight in weights]
    packs = pack([example.inputs for example in examples], budget)
    for each, features in policy.frame_loader.stream(packs, encoded=not policy.lm.tower):
        scored, _ = policy.lm.logprobs(each, features, examples, _TEMPERATURE)
        parts = dict(zip(each.paths, scored.split([len(examples[i].reply) for i in each.paths])))
        _accumulate(gradients, torch.stack([part.sum() * signs[i] for i, part in parts.items()]).sum(), weights)
        logprobs |= {i: part.detach() for i, part in parts.items()}
    return logprobs, gradients


def _accumulate(totals: list[torch.Tensor], loss: torch.Tensor, weights: Sequence[torch.Tensor]) -> None:
    for total, gradient in zip(totals, torch.autograd.grad(loss, weights, materialize_grads=True)):
        total += gradient


def _plain_twin(network: Any) -> Any:
    """The same weights under transformers' own attention."""
    twin = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})
    twin.set_attn_implementation("sdpa")
    return twin
