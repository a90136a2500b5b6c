"""Muon (Jordan et al., 2024): momentum whose singular values are all brought near one.

torch's own takes no kernels, and computes in bfloat16 even on a CPU that has to emulate it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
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
        by_height = defaultdict(list)
        for group in self.param_groups:
            for kernel in group["params"]:
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                momentum = state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                matrix, update = _as_wide(kernel), _as_wide(kernel.grad.lerp(momentum, _MOMENTUM))
                by_height[len(matrix)].append((matrix, update, torch.as_tensor(group["lr"])))
        for entries in by_height.values():
            matrices, updates, rates = zip(*entries, strict=True)
            for matrix, update, rate in zip(matrices, _orthogonalized(updates), rates, strict=True):
                scale = _UPDATE_RMS * matrix.shape[1] ** 0.5
                matrix.addcmul_(update[:, : matrix.shape[1]], rate, value=-scale)


def _as_wide(kernel: Tensor) -> Tensor:
    """Return a view as a matrix that is no higher than wide. Its columns' order changes nothing."""
    in_memory_order = kernel if kernel.is_contiguous() else kernel.permute(0, 2, 3, 1)
    matrix = in_memory_order.view(len(kernel), -1)
    return matrix.T if len(matrix) > matrix.shape[1] else matrix


def _orthogonalized(matrices: Sequence[Tensor]) -> Tensor:
    """Return wide matrices of one height, orthogonalised, in a batch padded with zero columns.

    The iteration is on the small Gram matrices, and multiplies the wide ones only after each run.
    """
    first, width = matrices[0], max(matrix.shape[1] for matrix in matrices)
    batch = first.new_zeros((len(matrices), len(first), width), dtype=fastest_dtype(first.device))
    for padded, matrix in zip(batch, matrices, strict=True):
        padded[:, : matrix.shape[1]] = matrix.div_(matrix.norm().clamp_(min=1e-7))
    for iterations in _RUNS[batch.dtype]:
        gram = batch @ batch.mT
        product = factor = _polynomial(gram)
        for _ in range(iterations - 1):
            gram = factor @ gram @ factor
            factor = _polynomial(gram)
            product = factor @ product
        batch = product @ batch
    return batch


def _polynomial(gram: Tensor) -> Tensor:
    linear, cubic, quintic = _COEFFICIENTS
    factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
    factor.diagonal(dim1=1, dim2=2).add_(linear)
    return factor
