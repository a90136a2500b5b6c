"""How NumPy arrays and CPU tensors reach the compiled core."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from facedet_fast.ops.arrays import Array, as_numpy, cast
from facedet_fast.ops.runtime import get_num_threads

# In the order of their enums in csrc/problems.h.
ACTIVATIONS = (None, "relu", "relu6", "leaky_relu", "hardswish", "silu", "sigmoid")
ALGORITHMS = ("im2col", "auto", "winograd")


def as_buffer(array: Array | None) -> object:
    """What the core reads. A tensor must be `storage.is_readable`.

    `Tensor.numpy()` would stop the tensor ever being resized.
    """
    if isinstance(array, np.ndarray):
        return as_numpy(array)
    return None if array is None else sys.modules["torch"].to_dlpack(array)


def fill(kernel: Callable[..., None], out: Array, inputs: Sequence[Array], *options: Any) -> None:
    """Run `kernel(out, *inputs, *options, threads)`. Half precision goes through float32 copies."""
    if out.itemsize > 2:
        kernel(as_buffer(out), *map(as_buffer, inputs), *options, get_num_threads())
    else:
        wide = cast(out, "float32")
        fill(kernel, wide, [cast(array, "float32") for array in inputs], *options)
        out[...] = wide
