"""The three axis-aligned box formats."""

import sys

import numpy as np

from facedet_fast._core import try_box_convert
from facedet_fast.ops.arrays import (
    FLOAT_DTYPES,
    Array,
    ArrayT,
    cast,
    dtype_name,
    stack_last,
    without_subclass,
)
from facedet_fast.ops.backends import Backend, check_backend
from facedet_fast.ops.checks import check_arrays, check_choice
from facedet_fast.ops.fast_path import try_tensors

_FORMATS = ("xyxy", "xywh", "cxcywh")
_ROTATED_FORMATS = ("xywhr", "cxcywhr", "xyxyxyxy")


def box_convert(boxes: ArrayT, in_fmt: str, out_fmt: str, *, backend: Backend = None) -> ArrayT:
    """Convert boxes from one format to another, as `torchvision.ops.box_convert`. Differentiable.

    Args:
        boxes: [...,4].
        in_fmt: "xyxy", "xywh" or "cxcywh".
        out_fmt: likewise.
        backend: every backend gives the same result.

    Returns:
        A new [...,4] array. Floats keep their dtype. Integers become float32 where "cxcywh" is
        involved, and otherwise at least 32 bits wide.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: for another shape or format, or one that `BoundingBoxes` contradict.

    Example:
        >>> box_convert(np.array([[10, 10, 30, 50]]), "xyxy", "xywh").tolist()
        [[10, 10, 20, 40]]
    """
    check_arrays(boxes=boxes)
    check_backend(backend)
    plain, in_fmt = _unwrap("boxes", boxes, _format("in_fmt", in_fmt), is_default=False)
    out_fmt = _format("out_fmt", out_fmt)
    _check_boxes("boxes", plain, "[...,4]", plain.ndim >= 1)
    dtype = dtype_name(plain)
    if in_fmt != out_fmt and dtype not in FLOAT_DTYPES:
        if "cxcywh" in (in_fmt, out_fmt):
            plain = cast(plain, "float32")
        elif dtype not in ("int32", "int64"):
            plain = cast(plain, "int32" if plain.itemsize < 4 else "int64")
    return _convert(plain, in_fmt, out_fmt)


def corners(name: str, boxes: Array, fmt: str, dtype: str, shape: str) -> Array:
    """Checked boxes as "xyxy" of `dtype`. `shape` is "[N,4]", "[B,N,4]" or "[...,N,4]"."""
    boxes, fmt = _unwrap(name, boxes, _format("fmt", fmt), is_default=fmt == "xyxy")
    any_batch = shape == "[...,N,4]" and boxes.ndim >= 2
    _check_boxes(name, boxes, shape, any_batch or boxes.ndim == shape.count(",") + 1)
    boxes = cast(boxes, dtype)
    return boxes if fmt == "xyxy" else _convert(boxes, fmt, "xyxy")


def _check_boxes(name: str, boxes: Array, shape: str, rank_fits: bool) -> None:
    if not rank_fits or boxes.shape[-1] != 4:
        raise ValueError(f"{name} must have shape {shape}, got {list(boxes.shape)}")


def _format(name: str, fmt: str) -> str:
    fmt = fmt.lower() if isinstance(fmt, str) else fmt
    if fmt in _ROTATED_FORMATS:
        raise ValueError(f"{name} is {fmt!r}, but rotated boxes are not supported")
    check_choice(name, fmt, _FORMATS)
    return fmt


def _unwrap(name: str, boxes: Array, fmt: str, is_default: bool) -> tuple[Array, str]:
    """Plain boxes and their format, which torchvision's BoundingBoxes carry themselves."""
    if not hasattr(boxes, "canvas_size"):
        if boxes.ndim == 1 and boxes.shape[0] == 0:  # an array made from a list of no boxes
            boxes = boxes.reshape(0, 4)
        return without_subclass(boxes), fmt
    own = _format(f"the format of {name}", boxes.format.value)
    if own != fmt and not is_default:
        raise ValueError(f"{name} carries the format {own!r}, but the call says {fmt!r}")
    return boxes.as_subclass(sys.modules["torch"].Tensor), own


def _convert(boxes: Array, source: str, target: str) -> Array:
    if source != target:
        formats = _FORMATS.index(source), _FORMATS.index(target)
        if type(boxes) is np.ndarray:
            converted = try_box_convert(boxes, *formats, 1)
        else:
            converted = try_tensors(try_box_convert, (boxes,), *formats)
        if converted is not None:
            return converted
    x, y, u, v = boxes[..., 0], boxes[..., 1], boxes[..., 2], boxes[..., 3]
    if source != target:
        if source == "xywh":
            u, v = x + u, y + v
        elif source == "cxcywh":
            x, y, u, v = x - 0.5 * u, y - 0.5 * v, x + 0.5 * u, y + 0.5 * v
        if target == "xywh":
            u, v = u - x, v - y
        elif target == "cxcywh":
            x, y, u, v = (x + u) / 2, (y + v) / 2, u - x, v - y
    return stack_last((x, y, u, v))
