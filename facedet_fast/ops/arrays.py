"""What differs between NumPy arrays and tensors. torch is imported only once a tensor is seen."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    import torch

# In public signatures: what goes in is what comes out.
ArrayT = TypeVar("ArrayT", np.ndarray, "torch.Tensor")
# Within the ops: either kind, used only through what both have.
type Array = Any

FLOAT_DTYPES = ("float32", "float64", "float16", "bfloat16")
# dtype.name takes longer than a small kernel.
_NUMPY_NAMES = {np.dtype(name): name for name in ("float32", "float64", "int64")}


def dtype_name(array: Array) -> str:
    if isinstance(array, np.ndarray):
        return _NUMPY_NAMES.get(array.dtype) or array.dtype.name
    dtype = array.dtype
    return "float32" if dtype is sys.modules["torch"].float32 else str(dtype)[len("torch.") :]


def working_dtype(*arrays: Array) -> str:
    """The dtype that arithmetic on these is done in."""
    for array in arrays:
        if dtype_name(array) == "float64":
            return "float64"
    return "float32"


def cast(array: Array, dtype: str) -> Array:
    if isinstance(array, np.ndarray):
        return np.asarray(array, dtype)
    target = getattr(sys.modules["torch"], dtype)
    return array if array.dtype == target else array.to(target)


def bits(array: Array, dtype: str) -> Array:
    """The same bits, as integers of the same size."""
    if isinstance(array, np.ndarray):
        return as_numpy(array).view(dtype)
    import torch

    return array.resolve_neg().view(getattr(torch, dtype))


def rounded_like(array: Array, value: float) -> float:
    """The value of the array's dtype that is nearest to `value`."""
    if isinstance(array, np.ndarray):
        with np.errstate(over="ignore"):
            return float(array.dtype.type(value))
    import torch

    return torch.tensor(value, dtype=torch.float64, device="cpu").to(array.dtype).item()


def without_subclass(array: Array) -> Array:
    """A NumPy subclass as a plain array: np.matrix would keep every result two-dimensional."""
    return np.asarray(array) if isinstance(array, np.ndarray) else array


def detached(array: Array) -> Array:
    return array if isinstance(array, np.ndarray) or not array.requires_grad else array.detach()


def contiguous(array: Array) -> Array:
    return np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array.contiguous()


def empty(like: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
    """Of the kind, the device and by default the dtype of `like`."""
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype or dtype_name(like))
    if dtype is None:
        return like.new_empty(size=shape)  # torch parses this 0.3 us sooner by name
    import torch

    return like.new_empty(size=shape, dtype=getattr(torch, dtype))


def empty_image(like: Array, shape: Sequence[int], channels_last: bool) -> Array:
    """As `empty`, for [B,C,H,W] in either memory format."""
    if not channels_last:
        return empty(like, shape)
    batch, channels, height, width = shape
    if isinstance(like, np.ndarray):
        return empty(like, (batch, height, width, channels)).transpose(0, 3, 1, 2)
    row = max(width, 1) * channels
    return like.new_empty_strided(shape, (max(height, 1) * row, 1, row, channels))


def is_channels_last(array: Array) -> bool:
    """Whether torch would take this [B,C,H,W] for channels_last. An ambiguous one is not."""
    strides = array.strides if isinstance(array, np.ndarray) else array.stride()
    if not 0 < strides[1] <= strides[3]:
        return False
    _, channels, height, width = array.shape
    return bool(
        strides[3] >= strides[1] * channels
        and strides[2] >= strides[3] * width
        and strides[0] >= strides[2] * height > strides[1]
    )


def broadcast(array: Array, shape: Sequence[int]) -> Array:
    return np.broadcast_to(array, shape) if isinstance(array, np.ndarray) else array.expand(shape)


def stack_last(parts: Sequence[Array]) -> Array:
    if isinstance(parts[0], (np.ndarray, np.generic)):
        return np.stack(parts, -1)
    import torch

    return torch.stack(tuple(parts), -1)


def as_numpy(array: Array) -> np.ndarray:
    """Aligned and in native byte order: a view, where the memory is so already."""
    if not isinstance(array, np.ndarray):
        return array.numpy(force=True)
    if array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.name)


def as_tensor(array: Array) -> "torch.Tensor":
    import torch

    if not isinstance(array, np.ndarray):
        return array
    array = as_numpy(array)
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


def as_kind_of(like: Array, result: Array) -> Array:
    """A newly computed result, as a NumPy array or a tensor."""
    if isinstance(like, np.ndarray):
        return as_numpy(result)
    return sys.modules["torch"].from_numpy(result) if isinstance(result, np.ndarray) else result


def mark_written(array: Array) -> None:
    """Tell autograd that a kernel changed this in place."""
    if not isinstance(array, np.ndarray):
        import torch

        torch.autograd.graph.increment_version(array)
