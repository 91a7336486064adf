"""Faster matrix products on a CPU.

PyTorch gives fp32 products to MKL, which uses only half of the vector width of AMD's processors. oneDNN, which
PyTorch also ships, uses all of it on any x86 processor.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

_LEAST_ROWS = 4
_LEAST_WIDTH = 128
_LEAST_MULTIPLICATIONS = 2**21
"""For a smaller product, oneDNN's copies and its set-up for each new size cost more than it saves."""


def fast_products(
    device: torch.device, dtype: torch.dtype, compiled: bool, *, rows: int = _LEAST_ROWS, width: int = _LEAST_WIDTH
) -> AbstractContextManager[Any]:
    """Within this context, the linear layers of an fp32 model on a CPU run on oneDNN, and so do their gradients.

    The context slows every other operation a little. Few `rows`, or a model of small `width`, are spared that.
    """
    is_suited = device.type == "cpu" and dtype == torch.float32 and not compiled
    is_large = rows >= _LEAST_ROWS and width >= _LEAST_WIDTH
    has_wide_vectors = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if is_suited and is_large and has_wide_vectors and torch.backends.mkldnn.is_available():
        return _OneDnnLinears()
    return nullcontext()


class _OneDnnLinears(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear:
            func = _linear
        return func(*args, **(kwargs or {}))


def _linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    rows = input.numel() // input.shape[-1]
    if rows < _LEAST_ROWS or min(weight.shape) < _LEAST_WIDTH or rows * weight.numel() < _LEAST_MULTIPLICATIONS:
        return F.linear(input, weight, bias)
    if not torch.is_grad_enabled():
        return _on_onednn(input, weight, bias)
    return _OneDnnLinear.apply(input, weight, bias)  # pyright: ignore[reportReturnType]


def _on_onednn(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return F.linear(x.to_mkldnn(), weight, bias).to_dense()


class _OneDnnLinear(torch.autograd.Function):
    """Saves what a plain layer saves for the backward pass. Autograd would add oneDNN's copies and the output."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        _, trains_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if trains_weight else None, weight)
        ctx.input_shape = x.shape
        return _on_onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *output_gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_input, needs_weight, needs_bias = ctx.needs_input_grad
        [gradient] = output_gradients
        copied = gradient.to_mkldnn()
        input_gradient = None
        weight_gradient = None
        bias_gradient = None
        if needs_input:
            input_gradient = torch.ops.aten.mkldnn_linear_backward_input(ctx.input_shape, copied, weight).to_dense()
        if needs_weight:
            weight_gradient, _ = torch.ops.aten.mkldnn_linear_backward_weights(copied, x.to_mkldnn(), weight, False)
        if needs_bias:
            bias_gradient = gradient.flatten(0, -2).sum(0)
        return input_gradient, weight_gradient, bias_gradient
