"""Runs a checked op: directly, or through torch's dispatcher when torch has to see the call."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from facedet_fast.ops.arrays import Array


def is_observed(torch: Any) -> bool:
    """Whether a compiler, a tracer or a function transform is recording calls."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def needs_dispatcher(*arguments: Any) -> bool:
    if isinstance(arguments[0], np.ndarray):
        return False
    import torch

    if is_observed(torch) or arguments[0].is_meta:
        return True
    for argument in arguments:
        kind = type(argument)
        if kind is torch.Tensor or kind is torch.nn.Parameter:
            if argument.requires_grad and torch.is_grad_enabled():
                return True
        elif hasattr(kind, "__torch_dispatch__"):
            return True
    return False


def call(compute: Callable[..., Any], *arguments: Any) -> Any:
    """`compute_x(*arguments)`, which is registered as `torch.ops.facedet_fast.x`."""
    if not needs_dispatcher(*arguments):
        return compute(*arguments)
    from facedet_fast.ops.library import OPS

    return OPS[compute.__name__](*arguments)


def shortcut(kernel: Callable[..., Array], first: Array, second: Array, *options: Any) -> Array:
    """Offer two plain CPU tensors to a kernel that takes them unchecked, or declines with None."""
    torch = sys.modules.get("torch")
    if (
        torch is None
        or type(first) is not torch.Tensor
        or type(second) is not torch.Tensor
        or is_observed(torch)
        or not first.is_cpu
        or first.requires_grad
    ):
        return None
    try:
        result = kernel(first.numpy(), second.numpy(), *options)
    except (TypeError, RuntimeError):  # NumPy has no view of it: bfloat16, say
        return None
    return None if result is None else torch.from_numpy(result)
