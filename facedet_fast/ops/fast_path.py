"""Offers the commonest small calls straight to C++, which declines whatever needs checking.

Checking the arguments in Python takes ten times as long as NMS on a few boxes.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from facedet_fast.ops.arrays import Array
from facedet_fast.ops.observers import is_observed
from facedet_fast.ops.runtime import get_num_threads
from facedet_fast.ops.storage import overruns_storage


def try_tensors(kernel: Callable[..., Array], tensors: Sequence[Array], *options: Any) -> Array:
    """The result of one of the core's `try_` functions on plain CPU tensors, or None."""
    torch, first = sys.modules.get("torch"), tensors[0]
    plain = getattr(torch, "Tensor", None)
    if torch is None or type(first) is not plain or is_observed(torch) or not first.is_cpu:
        return None
    buffers = []
    try:
        for tensor in tensors:
            if (
                type(tensor) is not plain
                or (tensor.requires_grad and torch.is_grad_enabled())
                or tensor.is_neg()
                or overruns_storage(tensor)
            ):
                return None
            buffers.append(torch.to_dlpack(tensor))
    except (BufferError, RuntimeError):  # quantised, sparse, nested and so on
        return None
    result = kernel(*buffers, *options, get_num_threads())
    return None if result is None else torch.from_numpy(result)
