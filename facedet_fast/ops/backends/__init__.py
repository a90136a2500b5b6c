"""Chooses the kernels that serve a call."""

from typing import Any, Literal, get_args

import numpy as np

from facedet_fast.ops.arrays import Array, as_kind_of, as_tensor
from facedet_fast.ops.backends.gpu import check_gpu_call
from facedet_fast.ops.checks import check_choice

Backend = Literal[None, "cpu", "triton", "cuda", "reference"]
_BACKENDS = get_args(Backend)


def check_backend(backend: str | None) -> None:
    check_choice("backend", backend, _BACKENDS)


def choose_backend(
    op: str, array: Array, backend: str | None, gpu_backends: tuple[str, ...] = ("triton",)
) -> str:
    """The compiled backend that runs `op` on `array`: "cpu", or one of the op's `gpu_backends`."""
    on_cpu = isinstance(array, np.ndarray) or array.is_cpu
    if on_cpu and backend in (None, "cpu"):
        return "cpu"
    check_backend(backend)
    if backend == "cpu":
        raise ValueError(f'backend="cpu" cannot run {op} on a tensor on {array.device}')
    if backend == "reference":
        raise ValueError(f'{op} has no backend="reference": see facedet_fast.reference')
    check_gpu_call(op, array, backend, gpu_backends)
    return backend or "triton"


def run_reference(op: str, *arguments: Any, **options: Any) -> Any:
    """Call the naive PyTorch version of an op, on arrays of either kind."""
    from facedet_fast import reference  # it imports torch

    tensors = [as_tensor(argument) for argument in arguments]
    result = getattr(reference, op)(*tensors, **options)
    if isinstance(result, tuple):
        return tuple(as_kind_of(arguments[0], part) for part in result)
    return as_kind_of(arguments[0], result)
