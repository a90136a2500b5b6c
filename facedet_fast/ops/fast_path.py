"""Offers the commonest small calls straight to C++, which declines whatever needs checking.

Checking the arguments in Python takes ten times as long as NMS on a few boxes.
"""

import sys
from collections.abc import Callable
from typing import Any

from facedet_fast._core import readable_buffers
from facedet_fast.ops.arrays import Array
from facedet_fast.ops.observers import is_observed
from facedet_fast.ops.runtime import get_num_threads


def try_tensors(kernel: Callable[..., Array], tensors: tuple[Array, ...], *options: Any) -> Array:
    """The result of one of the core's `try_` functions on plain CPU tensors, or None."""
    torch = sys.modules.get("torch")
    plain = getattr(torch, "Tensor", None)
    if torch is None or type(tensors[0]) is not plain or is_observed(torch):
        return None
    for tensor in tensors:
        if type(tensor) is not plain or (tensor.requires_grad and torch.is_grad_enabled()):
            return None
    buffers = readable_buffers(torch, tensors) if tensors[0].is_cpu else None
    if buffers is None:
        return None
    result = kernel(*buffers, *options, get_num_threads())
    return None if result is None else torch.from_numpy(result)
