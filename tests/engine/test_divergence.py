"""The exact KL divergence, from chunks of logits, against a dense computation."""

from functools import cache, partial

import pytest
import torch
from foveate.engine import divergence, logprobs
from foveate.engine.divergence import Prediction, token_divergences
from foveate.engine.logprobs import AllowedTokens

VOCABULARY = 320
TOKENS = 300


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(logprobs, "_CHUNK_BYTES", 1)
    monkeypatch.setattr(logprobs, "_VOCABULARY_SLICE", 100)
    monkeypatch.setattr(logprobs, "_CPU_BLOCK", 50 * VOCABULARY)


def prediction(seed, dtype=torch.float32, tokens=TOKENS):
    """The first five tokens are banned."""
    torch.manual_seed(seed)
    bias = torch.zeros(VOCABULARY, dtype=dtype)
    bias[:5] = -1e4
    hidden = torch.randn(tokens, 16).to(dtype).requires_grad_()
    return Prediction(hidden, (0.4 * torch.randn(VOCABULARY, 16)).to(dtype).requires_grad_(), bias)


def masks(tokens=TOKENS):
    """The rows take turns: all tokens allowed, the first half, and only token 32."""
    bitmasks = torch.tensor([[-1] * 10, [-1] * 5 + [0] * 5, [0, 1] + [0] * 8], dtype=torch.int32)
    ids = torch.arange(VOCABULARY)
    index = torch.arange(tokens) % 3
    return AllowedTokens(bitmasks, index), torch.stack([ids >= 0, ids < 160, ids == 32])[index]


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
def test_values_and_gradients_equal_a_dense_computation(dtype, tolerance, constrained):
    policy = prediction(0, dtype)
    reference = prediction(1, dtype)
    allowed, is_allowed = masks() if constrained else (None, torch.tensor(True))

    def dense(model):
        logits = model.logits(slice(None)).double() / 0.7
        return torch.distributions.Categorical(logits=logits.masked_fill(~is_allowed, -torch.inf))

    found = token_divergences(policy, reference, temperature=0.7, allowed=allowed)
    expected = torch.distributions.kl_divergence(dense(reference), dense(policy))
    assert expected.isfinite().all() and expected.max() > 1
    torch.testing.assert_close(found, expected.float(), atol=1e-5, rtol=0)

    weights = torch.randn(TOKENS)
    wanted = torch.autograd.grad((expected * weights).sum(), policy[:2])
    (found * weights).sum().backward()
    for tensor, gradient in zip(policy[:2], wanted):
        assert (tensor.grad - gradient).float().norm() < tolerance * gradient.float().norm()
    assert reference.hidden.grad is None and reference.weight.grad is None


def test_a_model_has_no_divergence_from_itself_and_no_gradient():
    policy = prediction(0)
    divergences = token_divergences(policy, prediction(0), allowed=masks()[0])
    divergences.sum().backward()
    assert not divergences.any() and not policy.hidden.grad.any()


def test_only_a_chunk_of_qwens_logits_exists_at_once(monkeypatch):
    monkeypatch.setattr(logprobs, "_CHUNK_BYTES", 320 * 2**20)
    monkeypatch.setattr(logprobs, "_VOCABULARY_SLICE", 2**20)
    monkeypatch.setattr(logprobs, "_GPU_BLOCK", 2**40)
    sizes = []
    logits = Prediction.logits
    monkeypatch.setattr(Prediction, "logits", lambda *args: sizes.append((made := logits(*args)).nbytes) or made)
    shapes = ((2000, 2048), (151936, 2048), (151936,))
    model = Prediction(*(torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in shapes))
    model.hidden.requires_grad_()
    divergences = token_divergences(model, model)
    assert all(tensor.shape in shapes for tensor in divergences.grad_fn.saved_tensors)
    divergences.sum().backward()
    assert 2 * max(sizes) <= logprobs._CHUNK_BYTES


def test_it_compiles_once_for_any_number_of_tokens(monkeypatch):
    traced = cache(partial(torch.compile, backend="aot_eager", fullgraph=True))
    monkeypatch.setattr(divergence, "maybe_compiled", lambda function, on: traced(function) if on else function)

    def results(tokens, compiled):
        policy = prediction(0, tokens=tokens)
        options = {"temperature": 0.9, "allowed": masks(tokens)[0], "compiled": compiled}
        divergences = token_divergences(policy, prediction(1, tokens=tokens), **options)
        return divergences, *torch.autograd.grad(divergences.sum(), policy[:2])

    results(4, compiled=True)
    with torch.compiler.set_stance("fail_on_recompile"):
        for tokens in (1, 2, 300):
            torch.testing.assert_close(results(tokens, compiled=True), results(tokens, compiled=False))
    torch.compiler.reset()
