"""Gradients that have no kernel, and that torch derives from a formula."""

from collections.abc import Callable

import torch
from torch import Tensor

from facedet_fast.ops.observers import is_plain


def gradients_of(
    formula: Callable[..., Tensor], inputs: tuple[Tensor, ...], grad: Tensor
) -> tuple[Tensor, ...]:
    """The gradient of each input, given that of `formula(*inputs)`. For use in a backward pass."""
    if not is_plain(inputs):
        return torch.func.vjp(formula, *inputs)[1](grad)
    # torch.func refuses to run under saved-tensor hooks, as in checkpointing.
    second_order = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep the inputs apart, should one be the other or be computed from it.
        leaves = [
            tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
            for tensor in inputs
        ]
        return torch.autograd.grad(formula(*leaves), leaves, grad, create_graph=second_order)
