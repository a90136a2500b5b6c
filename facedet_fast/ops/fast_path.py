"""Offers the commonest small calls straight to C++, which declines whatever needs checking.

Checking the arguments in Python takes ten times as long as NMS on a few boxes.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from facedet_fast._core import plain_buffers
from facedet_fast.ops.arrays import Array
from facedet_fast.ops.observers import is_observed
from facedet_fast.ops.runtime import get_num_threads


def try_tensors(kernel: Callable[..., Array], tensors: tuple[Array, ...], *options: Any) -> Array:
    """The result of one of the core's `try_` functions for boxes on plain CPU tensors, or None."""
    buffers = _cpu_buffers(tensors)
    result = None if buffers is None else kernel(*buffers, *options, get_num_threads())
    return None if result is None else sys.modules["torch"].from_numpy(result)


def try_images(kernel: Callable[..., Array], arrays: tuple[Array, ...], *options: Any) -> Array:
    """Likewise for images, of either kind. The core makes a result of the first array's kind."""
    buffers = arrays if type(arrays[0]) is np.ndarray else _cpu_buffers(arrays)
    return None if buffers is None else kernel(arrays[0], *buffers, *options, get_num_threads())


def _cpu_buffers(tensors: tuple[Array, ...]) -> tuple[object, ...] | None:
    """What the core reads, if these are CPU tensors whose call torch need not see."""
    torch = sys.modules.get("torch")
    if type(tensors[0]) is not getattr(torch, "Tensor", None) or not tensors[0].is_cpu:
        return None
    return None if is_observed(torch) else plain_buffers(torch, tensors)
