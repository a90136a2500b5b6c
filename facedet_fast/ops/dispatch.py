"""Runs a checked op: directly, or through torch's dispatcher when torch has to see the call."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from facedet_fast.ops.arrays import Array
from facedet_fast.ops.runtime import get_num_threads

T = TypeVar("T")

_PLANS: dict[tuple[Any, ...], Any] = {}
_MAX_PLANS = 4096


def is_observed(torch: Any) -> bool:
    """Whether a compiler, a tracer, a profiler or a function transform is recording calls."""
    native, autograd = torch._C, torch.autograd
    return (
        torch.compiler.is_compiling()
        or native._len_torch_dispatch_stack() > 0
        or native._is_tracing()
        or autograd.profiler._is_profiler_enabled  # it names what the dispatcher sees
        # `is_transformed`, without the call: every op pays for this test.
        or native._are_functorch_transforms_active()
        or autograd.forward_ad._current_level >= 0
    )


def is_transformed(torch: Any) -> bool:
    """Whether this is inside `torch.func` or forward-mode differentiation."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def is_plain(torch: Any, arrays: Sequence[Any]) -> bool:
    """Whether these tensors hold real values, with nothing but autograd looking on."""
    if is_observed(torch) or arrays[0].is_meta:
        return False
    plain = torch.Tensor.__torch_dispatch__
    for array in arrays:
        if (
            type(array) is not torch.Tensor
            and getattr(array, "__torch_dispatch__", plain) is not plain
        ):
            return False
    return True


def needs_dispatcher(*arrays: Any) -> bool:
    if isinstance(arrays[0], np.ndarray):
        return False
    import torch

    if torch.is_grad_enabled():
        for array in arrays:
            if getattr(array, "requires_grad", False):
                return True
    return not is_plain(torch, arrays)


def call(compute: Callable[..., Any], *arguments: Any) -> Any:
    """`compute_x(*arguments)`, which is registered as `torch.ops.facedet_fast.x`."""
    if needs_dispatcher(*arguments[:3]):  # no op has a tensor after those
        return dispatch(compute, *arguments)
    return compute(*arguments)


def dispatch(compute: Callable[..., Any], *arguments: Any) -> Any:
    import facedet_fast.ops.library as library

    return library.run(compute, *arguments)


def shortcut(kernel: Callable[..., Array], arrays: Sequence[Array], *options: Any) -> Array:
    """Offer plain CPU tensors to a kernel that takes them unchecked, or declines with None."""
    torch = sys.modules.get("torch")
    if torch is None or type(arrays[0]) is not torch.Tensor or is_observed(torch):
        return None
    buffers = []
    for array in arrays:
        if (
            type(array) is not torch.Tensor
            or not array.is_cpu
            or (array.requires_grad and torch.is_grad_enabled())
            or array.is_neg()
        ):
            return None
        buffers.append(torch.to_dlpack(array))
    result = kernel(*buffers, *options, get_num_threads())
    return None if result is None else torch.from_numpy(result)


def remembered(plan: Callable[..., T], arrays: Sequence[Array], options: tuple[Any, ...]) -> T:
    """`plan(*arrays, *options)`, which must depend on nothing in the arrays but their form.

    Checking and planning a small convolution takes longer than computing it.
    """
    torch: Any = sys.modules.get("torch")
    if torch and not isinstance(arrays[0], np.ndarray) and is_observed(torch):
        return plan(*arrays, *options)
    try:
        if isinstance(arrays[0], np.ndarray):
            forms: list[Any] = [a if a is None else (a.shape, a.strides, a.dtype) for a in arrays]
        else:
            training = torch.is_grad_enabled()
            forms = [
                a
                if a is None
                else (type(a), a.shape, a.stride(), a.dtype, a.device, training and a.requires_grad)
                for a in arrays
            ]
        known = _PLANS.get(key := (plan, options, *forms))
    except (AttributeError, TypeError):  # no array, or an option that cannot be a key
        return plan(*arrays, *options)
    if known is None:
        if len(_PLANS) >= _MAX_PLANS:
            _PLANS.clear()
        known = _PLANS[key] = plan(*arrays, *options)
    return known
