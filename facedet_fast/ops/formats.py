"""The formats of boxes: three upright and three rotated."""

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
    working_dtype,
)
from facedet_fast.ops.backends import Backend, check_backend
from facedet_fast.ops.checks import check_arrays, check_choice
from facedet_fast.ops.fast_path import try_tensors
from facedet_fast.ops.rotated_formats import convert_rotated
from facedet_fast.ops.runtime import get_num_threads

_UPRIGHT = ("xyxy", "xywh", "cxcywh")
# In the order that the compiled core numbers them.
_FIELDS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "xywhr": 5, "cxcywhr": 5, "xyxyxyxy": 8}
_FORMATS = tuple(_FIELDS)
_RANKS = {"N": range(2, 3), "B,N": range(3, 4), "...,N": range(2, 65), "...": range(1, 65)}


def box_convert(boxes: ArrayT, in_fmt: str, out_fmt: str, *, backend: Backend = None) -> ArrayT:
    """Convert boxes from one format to another, as `torchvision.ops.box_convert`. Differentiable.

    Args:
        boxes: [...,4] if upright, and [...,5] or [...,8] if rotated.
        in_fmt: "xyxy", "xywh" or "cxcywh", or the rotated "xywhr", "cxcywhr" or "xyxyxyxy".
            Angles are in degrees, counter-clockwise.
        out_fmt: likewise. An upright box can become a rotated one, but not the reverse.
        backend: every backend gives the same result.

    Returns:
        A new [...,4], [...,5] or [...,8] array. Floats keep their dtype. Integers become float32
        where "cxcywh" or a rotated format is involved, and otherwise at least 32 bits wide.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: for another shape or format, or one that `BoundingBoxes` contradict.

    Example:
        >>> box_convert(np.array([[10, 10, 30, 50]]), "xyxy", "xywh").tolist()
        [[10, 10, 20, 40]]
    """
    if backend is None and in_fmt in _FORMATS and out_fmt in _FORMATS:
        converted = _try_convert(boxes, in_fmt, out_fmt)
        if converted is not None:
            return converted
    check_arrays(boxes=boxes)
    check_backend(backend)
    plain, in_fmt = _unwrap("boxes", boxes, _format("in_fmt", in_fmt), is_default=False)
    out_fmt = _format("out_fmt", out_fmt)
    _check_boxes("boxes", plain, in_fmt, "...")
    dtype = dtype_name(plain)
    if in_fmt != out_fmt and out_fmt not in _UPRIGHT:
        rotated = _to_rotated(cast(plain, working_dtype(plain)), in_fmt, out_fmt)
        return cast(rotated, dtype) if dtype in FLOAT_DTYPES else rotated
    if in_fmt not in _UPRIGHT:
        if in_fmt != out_fmt:
            raise ValueError(f"out_fmt is {out_fmt!r}, which cannot hold a rotated {in_fmt!r} box")
        return stack_last([plain[..., field] for field in range(_FIELDS[in_fmt])])
    if in_fmt != out_fmt and dtype not in FLOAT_DTYPES:
        if "cxcywh" in (in_fmt, out_fmt):
            plain = cast(plain, "float32")
        elif dtype not in ("int32", "int64"):
            plain = cast(plain, "int32" if plain.itemsize < 4 else "int64")
    elif in_fmt != out_fmt and plain.itemsize == 2:  # so that each result is rounded once
        return cast(_convert(cast(plain, "float32"), in_fmt, out_fmt), dtype)
    return _convert(plain, in_fmt, out_fmt)


def kernel_boxes(
    name: str, boxes: Array, fmt: str, dtype: str, leading: str, allow_rotated: bool = False
) -> Array:
    """Checked boxes as kernels take them: "xyxy" of `dtype`, or if rotated, float64 "cxcywhr".

    `leading` names the dimensions before a box's own: "N", "B,N" or "...,N".
    """
    boxes, fmt = _unwrap(name, boxes, _format("fmt", fmt), is_default=fmt == "xyxy")
    rotated = fmt not in _UPRIGHT
    if rotated and not allow_rotated:
        raise ValueError(
            f"{name} has the format {fmt!r}, but only box_iou, box_convert, fast_nms, batched_nms "
            "and padded_nms take rotated boxes"
        )
    _check_boxes(name, boxes, fmt, leading)
    if rotated:
        return as_rotated(boxes, fmt)
    boxes = cast(boxes, dtype)
    return boxes if fmt == "xyxy" else _convert(boxes, fmt, "xyxy")


def as_rotated(boxes: Array, fmt: str) -> Array:
    """As float64 "cxcywhr". In float32, a centre near 1e5 would move by 0.004."""
    boxes = cast(boxes, "float64")
    return boxes if fmt == "cxcywhr" else _to_rotated(boxes, fmt, "cxcywhr")


def in_format_of(given: Array, fmt: str, boxes: Array) -> Array:
    """Puts "xyxy" `boxes` in the format that `kernel_boxes` found `given` to have."""
    _, fmt = _unwrap("boxes", given, _format("fmt", fmt), is_default=True)
    return boxes if fmt == "xyxy" else _convert(boxes, "xyxy", fmt)


def _check_boxes(name: str, boxes: Array, fmt: str, leading: str) -> None:
    shape = boxes.shape
    if len(shape) not in _RANKS[leading] or shape[-1] != _FIELDS[fmt]:
        raise ValueError(f"{name} must have shape [{leading},{_FIELDS[fmt]}], got {list(shape)}")


def _format(name: str, fmt: str) -> str:
    if fmt in _FORMATS:
        return fmt
    fmt = fmt.lower() if isinstance(fmt, str) else fmt
    check_choice(name, fmt, _FORMATS)
    return fmt


def _unwrap(name: str, boxes: Array, fmt: str, is_default: bool) -> tuple[Array, str]:
    """Plain boxes and their format, which torchvision's BoundingBoxes carry themselves."""
    if not hasattr(boxes, "canvas_size"):
        if boxes.ndim == 1 and boxes.shape[0] == 0:  # an array made from a list of no boxes
            boxes = boxes.reshape(0, _FIELDS[fmt])
        return without_subclass(boxes), fmt
    own = _format(f"the format of {name}", boxes.format.value)
    if own != fmt and not is_default:
        raise ValueError(f"{name} carries the format {own!r}, but the call says {fmt!r}")
    return boxes.as_subclass(sys.modules["torch"].Tensor), own


def _to_rotated(boxes: Array, source: str, target: str) -> Array:
    if source in _UPRIGHT:
        boxes, source = _convert(boxes, source, "cxcywh"), "cxcywh"
    converted = _try_convert(boxes, source, target)
    return convert_rotated(boxes, source, target) if converted is None else converted


def _try_convert(boxes: Array, source: str, target: str) -> Array:
    """In the compiled core. None if it declines."""
    formats = _FORMATS.index(source), _FORMATS.index(target)
    if type(boxes) is np.ndarray:
        return try_box_convert(boxes, *formats, get_num_threads())
    return try_tensors(try_box_convert, (boxes,), *formats)


def _convert(boxes: Array, source: str, target: str) -> Array:
    converted = _try_convert(boxes, source, target)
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
