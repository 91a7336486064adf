"""fp32 master weights for a model that computes in bf16.

At a learning rate of 1e-6, bf16 would round most updates away. Autocast over fp32 weights would recast them in every
micro-batch, and keep the casts for the backward pass. So the optimizer owns fp32 copies, gradients are summed into
those as they arrive, and each step ends by writing the copies back.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist


class MasterWeights:
    """Redirects `optimizer` to the masters. An fp32 weight is its own master."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.weights: list[torch.Tensor] = []
        self.masters: list[torch.Tensor] = []
        for group in optimizer.param_groups:
            self.weights += group["params"]
            group["params"] = [weight.detach().float() for weight in group["params"]]
            self.masters += group["params"]
        self.grads = [torch.zeros_like(master) for master in self.masters]
        for weight, grad in zip(self.weights, self.grads):
            weight.register_post_accumulate_grad_hook(partial(_move_grad, into=grad))
        optimizer.register_step_post_hook(lambda *_: self._write_back())
        optimizer.register_state_dict_post_hook(lambda _, state: state | {"masters": self.masters})
        optimizer.register_load_state_dict_pre_hook(lambda _, state: self._restore(state))

    def finish_gradients(self, max_norm: float) -> torch.Tensor:
        """Average over ranks, clip, and return the norm. If it is not finite, the step will change nothing."""
        if dist.is_initialized():
            # Once a step, so ranks may differ in their number of micro-batches.
            for work in [dist.all_reduce(grad, async_op=True) for grad in self.grads]:
                work.wait()  # pyright: ignore[reportOptionalMemberAccess]
            torch._foreach_div_(self.grads, dist.get_world_size())
        norm = torch.nn.utils.get_total_norm(self.grads)
        value = norm.item()
        if 0 < max_norm < value:
            torch._foreach_mul_(self.grads, max_norm / value)
        finite = bool(norm.isfinite())
        for master, grad in zip(self.masters, self.grads):
            master.grad = grad if finite else None
        return norm

    @torch.no_grad()
    def _write_back(self) -> None:
        torch._foreach_copy_(self.weights, self.masters)
        torch._foreach_zero_(self.grads)

    def _restore(self, state: dict[str, Any]) -> None:
        saved: Iterable[torch.Tensor] = state["masters"]
        for master, value in zip(self.masters, saved, strict=True):
            master.copy_(value)
        self._write_back()


def _move_grad(weight: torch.Tensor, into: torch.Tensor) -> None:
    into += weight.grad  # pyright: ignore[reportOperatorIssue]
    weight.grad = None
