"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near one.

torch's own computes in bfloat16, which takes longer than the rest of a step on a CPU that lacks it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from facedet_fast.training.precision import fastest_dtype

_MOMENTUM = 0.95
# An odd polynomial that, applied five times, takes all but the smallest values in (0, 1] near 1.
_COEFFICIENTS = 3.4445, -4.775, 2.0315
# The five, in runs on one Gram matrix. Each magnifies its rounding errors twelvefold.
_RUNS = {torch.float32: (5,), torch.bfloat16: (2, 2, 1)}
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
                momentum = _as_matrix(state["momentum"])
                grad, matrix = _as_matrix(kernel.grad), _as_matrix(kernel)
                update = grad.lerp(momentum.lerp_(grad, 1 - _MOMENTUM), _MOMENTUM)
                rate = group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(_orthogonalized(update), alpha=rate)


def _as_matrix(kernel: Tensor) -> Tensor:
    """Return a view in memory's order: the order of the columns changes nothing."""
    return (kernel if kernel.is_contiguous() else kernel.permute(0, 2, 3, 1)).view(len(kernel), -1)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Iterates on the small Gram matrix, and multiplies the wide one only after each run."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    dtype = fastest_dtype(matrix.device)
    matrix = matrix.div_(matrix.norm().clamp_(min=1e-7)).to(dtype)
    for iterations in _RUNS[dtype]:
        gram = matrix @ matrix.T
        product = factor = _polynomial(gram)
        for _ in range(iterations - 1):
            gram = factor @ gram @ factor
            factor = _polynomial(gram)
            product = factor @ product
        matrix = product @ matrix
    return matrix


def _polynomial(gram: Tensor) -> Tensor:
    linear, cubic, quintic = _COEFFICIENTS
    factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
    factor.diagonal().add_(linear)
    return factor
