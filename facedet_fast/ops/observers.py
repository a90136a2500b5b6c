"""Whether torch has to see a call: to record it, to differentiate it or to unwrap its tensors.

torch has no public test for most of its observers, so all the private calls are in this file. If a
release of torch lacks one, the answer is yes: the dispatcher is slower, and always right.
"""

import sys
from typing import Any

import numpy as np

from facedet_fast._core import readable_buffers
from facedet_fast.ops.arrays import Array


def is_observed(torch: Any, profiler: bool = True) -> bool:
    """Whether a compiler, a tracer, a profiler or a function transform is recording calls."""
    try:
        native, autograd = torch._C, torch.autograd
        return (
            torch.compiler.is_compiling()
            or native._len_torch_dispatch_stack() > 0
            or native._is_tracing()
            # A profile names what the dispatcher sees.
            or (autograd.profiler._is_profiler_enabled and profiler)
            # `is_transformed`, without the call: every op pays for this test.
            or native._are_functorch_transforms_active()
            or autograd.forward_ad._current_level >= 0
        )
    except (AttributeError, TypeError):
        return True


def is_transformed(torch: Any) -> bool:
    """Whether this may be inside `torch.func` or forward-mode differentiation."""
    try:
        return (
            torch._C._are_functorch_transforms_active()
            or torch.autograd.forward_ad._current_level >= 0
        )
    except (AttributeError, TypeError):
        return not torch.jit.is_tracing()  # whose trace could not save an autograd function


def is_counting_flops(torch: Any) -> bool:
    """Whether a `FlopCounterMode` is on. Should torch hide that, only its count suffers."""
    if torch.compiler.is_compiling():
        return False
    try:
        depth = torch._C._len_torch_dispatch_stack()
        modes = [torch._C._get_dispatch_stack_at(level) for level in range(depth)]
    except (AttributeError, TypeError):
        return False
    return any(type(mode).__module__ == "torch.utils.flop_counter" for mode in modes)


def has_own_dispatch(torch: Any, tensor: Array) -> bool:
    """Whether this is a subclass that defines what ops do with it, as a fake tensor does."""
    if type(tensor) is torch.Tensor:
        return False
    default = torch.Tensor.__torch_dispatch__
    return getattr(tensor, "__torch_dispatch__", default) is not default


def is_plain(arrays: tuple[Array, ...]) -> bool:
    """Whether a kernel can read these as they are, with nothing but autograd looking on."""
    if isinstance(arrays[0], np.ndarray):
        return True
    torch = sys.modules.get("torch")
    if torch is None or is_observed(torch):
        return False
    plain = torch.Tensor
    for tensor in arrays:
        if type(tensor) is plain or tensor is None:
            continue
        if not isinstance(tensor, plain) or has_own_dispatch(torch, tensor):
            return False
    return readable_buffers(torch, arrays) is not None


def needs_gradient(arrays: tuple[Array, ...]) -> bool:
    if isinstance(arrays[0], np.ndarray) or not sys.modules["torch"].is_grad_enabled():
        return False
    for tensor in arrays:  # noqa: SIM110 (a generator takes longer than these tests)
        if tensor is not None and tensor.requires_grad:
            return True
    return False


def can_skip_torch(arrays: tuple[Array, ...]) -> bool:
    """Whether a kernel may run on these without torch knowing."""
    return not needs_gradient(arrays) and is_plain(arrays)
