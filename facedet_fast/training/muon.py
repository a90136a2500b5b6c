"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near one.

torch's own computes in bfloat16, which takes longer than the rest of a step on a CPU that lacks it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
# An odd polynomial that, applied five times, takes all but the smallest values in (0, 1] near 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
# The root mean square of AdamW's updates, so that one learning rate serves both.
_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Treats a convolution's kernel as a matrix with a row for each output channel."""

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                momentum = state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
                update = _orthogonalized(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
                rate = group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(update.reshape(kernel.shape), alpha=rate)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Iterates on the small Gram matrix, and multiplies the wide one only at the end."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    gram = matrix @ matrix.T
    product = torch.eye(len(gram), device=gram.device)
    linear, cubic, quintic = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal().add_(linear)
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix
