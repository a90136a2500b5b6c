"""Argument checks. Each error names the argument and what it got."""

import operator
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from facedet_fast._core import readable_buffers
from facedet_fast.ops.arrays import FLOAT_DTYPES, Array, dtype_name
from facedet_fast.ops.observers import has_own_dispatch
from facedet_fast.ops.storage import overruns_storage

Pair = int | Sequence[int]


def check_arrays(**named: Array) -> None:
    """All real NumPy arrays, or all real tensors on one device."""
    torch = sys.modules.get("torch")
    first_name, first_place = "", None
    for name, array in named.items():
        if isinstance(array, np.ndarray):
            if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
                raise TypeError(
                    f"{name} is a masked array, and the kernels have no masks: "
                    "pass its unmasked rows, or .filled(value)"
                )
            place, real = "NumPy", array.dtype.kind in "fiub"
        elif torch and isinstance(array, torch.Tensor):
            check_tensor(name, array)
            place, real = array.device, not array.dtype.is_complex
        else:
            raise TypeError(f"{name} must be a tensor or a NumPy array, got {type(array).__name__}")
        if not real:
            raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}")
        if first_place is None:
            first_name, first_place = name, place
        elif place != first_place:
            raise ValueError(
                f"{name} is {_describe(place)}, but {first_name} is {_describe(first_place)}"
            )


def check_tensor(name: str, tensor: Array) -> None:
    """A dense tensor, none of whose memory is missing."""
    torch = sys.modules["torch"]
    has_storage = not (torch.compiler.is_compiling() or has_own_dispatch(torch, tensor))
    if has_storage and readable_buffers(torch, (tensor,)):
        return
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor: pad it, or pass its parts one at a time")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} must be dense, got layout {tensor.layout}: call .to_dense()")
    if tensor.is_quantized:
        raise TypeError(f"{name} is quantised, with dtype {tensor.dtype}: call .dequantize()")
    if has_storage and overruns_storage(tensor):
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}, but its storage was freed or shrunk "
            f"to {tensor.untyped_storage().nbytes()} bytes"
        )


def _describe(place: object) -> str:
    return "a NumPy array" if isinstance(place, str) else f"a tensor on {place}"


def check_shape(name: str, array: Array, expected: Sequence[int], why: str) -> None:
    if array.shape != tuple(expected):
        raise ValueError(f"{name} must have shape {list(expected)}, {why}; got {list(array.shape)}")


def check_floats(**named: Array) -> None:
    """All of one floating-point dtype."""
    (first_name, first), *others = named.items()
    if dtype_name(first) not in FLOAT_DTYPES:
        raise TypeError(f"{first_name} must be floating point, got dtype {dtype_name(first)}")
    for name, array in others:
        if array.dtype != first.dtype and dtype_name(array) != dtype_name(first):
            raise TypeError(
                f"{name} has dtype {dtype_name(array)}, but {first_name} has {dtype_name(first)}"
            )


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}")


def number(name: str, value: Any, minimum: float = -np.inf) -> float:
    """`value` as a float that is at least `minimum`, and so not NaN."""
    if not isinstance(value, (float, int)) and not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not value >= minimum:
        bound = "" if minimum == -np.inf else f" of at least {minimum}"
        raise ValueError(f"{name} must be a number{bound}, got {value}")
    return float(value)


def integer(name: str, value: Any, minimum: int) -> int:
    if not isinstance(value, int):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = operator.index(value)
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    return value


def pair(name: str, value: Pair, minimum: int) -> tuple[int, int]:
    """(vertical, horizontal), from one integer or two."""
    values = value if isinstance(value, (tuple, list)) else (value,)
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be one integer or two, got {value!r}")
    result = integer(name, values[0], minimum), integer(name, values[-1], minimum)
    if max(result) >= 2**31:
        raise ValueError(f"{name} must be below 2^31, got {value!r}")
    return result
