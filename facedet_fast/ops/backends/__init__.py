"""Chooses the module whose kernels serve a call. `cpu` and `gpu` offer the same functions."""

from typing import Any, Literal, get_args

import numpy as np

from facedet_fast.ops.arrays import Array, as_kind_of, as_tensor
from facedet_fast.ops.backends import cpu
from facedet_fast.ops.checks import check_choice

Backend = Literal[None, "cpu", "triton", "cuda", "reference"]
_BACKENDS = get_args(Backend)


def check_backend(backend: str | None) -> None:
    check_choice("backend", backend, _BACKENDS)


def kernels_for(op: str, array: Array, backend: str | None) -> Any:
    on_cpu = isinstance(array, np.ndarray) or array.is_cpu
    if on_cpu and backend in (None, "cpu"):
        return cpu
    check_backend(backend)
    if backend == "cpu":
        raise ValueError(f'backend="cpu" cannot run {op} on a tensor on {array.device}')
    from facedet_fast.ops.backends import gpu

    return gpu.kernels_for(op, array, backend)


def run_reference(op: str, *arguments: Any, **options: Any) -> Any:
    """Call the naive PyTorch version of an op, on arrays of either kind."""
    from facedet_fast import reference

    tensors = [as_tensor(argument) for argument in arguments]
    result = getattr(reference, op)(*tensors, **options)
    if isinstance(result, tuple):
        return tuple(as_kind_of(arguments[0], part) for part in result)
    return as_kind_of(arguments[0], result)
