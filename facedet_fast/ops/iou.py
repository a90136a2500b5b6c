"""IoU, its penalised forms, and matching boxes by it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from facedet_fast._core import try_box_iou, try_rotated_box_iou
from facedet_fast.ops.arrays import (
    Array,
    ArrayT,
    as_numpy,
    broadcast,
    cast,
    detached,
    dtype_name,
    mark_written,
    without_subclass,
    working_dtype,
)
from facedet_fast.ops.backends import Backend
from facedet_fast.ops.checks import check_arrays, check_choice, check_shape, number
from facedet_fast.ops.compute import iou as compute
from facedet_fast.ops.dispatch import call
from facedet_fast.ops.fast_path import try_tensors
from facedet_fast.ops.formats import as_rotated, kernel_boxes
from facedet_fast.ops.observers import can_skip_torch
from facedet_fast.ops.runtime import get_num_threads
from facedet_fast.ops.storage import share_memory


def box_iou(
    boxes1: ArrayT,
    boxes2: ArrayT,
    fmt: str = "xyxy",
    *,
    metric: str = "iou",
    aligned: bool = False,
    out: ArrayT | None = None,
    backend: Backend = None,
) -> ArrayT:
    """The intersection over union of every pair of boxes. Differentiable.

    Args:
        boxes1: [...,N,4]. A rotated box has 5 or 8 numbers.
        boxes2: [...,M,4]. The leading dimensions broadcast.
        fmt: "xyxy", "xywh" or "cxcywh", or the rotated "xywhr", "cxcywhr" or "xyxyxyxy", in degrees
            counter-clockwise. torchvision's `BoundingBoxes` are read in their own.
        metric: "iou", or "ios" to divide the intersection by the smaller area.
        aligned: box i meets only box i, as in a loss.
        out: where to write the result. It has the result's shape and dtype.
        backend: "cpu", "triton" or "reference". By default, that of the arrays' device.

    Returns:
        [...,N,M], or [...,N] when aligned. It is float64 if either input is, and otherwise
        float32. Two boxes without area give 0.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match.

    Example:
        >>> boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 5]])
        >>> box_iou(boxes, boxes).tolist()
        [[1.0, 0.5], [0.5, 1.0]]
    """
    if (
        out is None
        and not aligned
        and fmt in ("xyxy", "cxcywhr")
        and metric == "iou"
        and backend in (None, "cpu")
    ):
        kernel = try_box_iou if fmt == "xyxy" else try_rotated_box_iou
        if type(boxes1) is type(boxes2) is np.ndarray:
            result: Array = kernel(boxes1, boxes2, get_num_threads())
        else:
            result = try_tensors(kernel, (boxes1, boxes2))
        if result is not None:
            return result
    check_choice("metric", metric, compute.METRICS)
    return _similarity(metric, boxes1, boxes2, 0.0, fmt, aligned, out, backend)


def generalized_box_iou(
    boxes1: ArrayT,
    boxes2: ArrayT,
    *,
    fmt: str = "xyxy",
    aligned: bool = False,
    out: ArrayT | None = None,
    backend: Backend = None,
) -> ArrayT:
    """IoU, less the share of the enclosing box that neither box covers.

    Args:
        boxes1: [...,N,4].
        boxes2: [...,M,4].
        fmt, aligned, out, backend: as in `box_iou`, for upright boxes.

    Returns:
        [...,N,M], or [...,N] when aligned, with the dtype and the gradients of `box_iou`.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match.

    Example:
        >>> first, second = np.array([[0.0, 0, 10, 10]]), np.array([[20.0, 0, 40, 10]])
        >>> generalized_box_iou(first, second).round(3).tolist()
        [[-0.25]]
    """
    return _similarity("generalized", boxes1, boxes2, 0.0, fmt, aligned, out, backend)


def distance_box_iou(
    boxes1: ArrayT,
    boxes2: ArrayT,
    eps: float = 1e-7,
    *,
    fmt: str = "xyxy",
    aligned: bool = False,
    out: ArrayT | None = None,
    backend: Backend = None,
) -> ArrayT:
    """IoU, less the squared ratio of the centres' distance to the enclosing box's diagonal.

    Args:
        boxes1: [...,N,4].
        boxes2: [...,M,4].
        eps: added to the squared diagonal.
        fmt, aligned, out, backend: as in `box_iou`, for upright boxes.

    Returns:
        [...,N,M], or [...,N] when aligned, with the dtype and the gradients of `box_iou`.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match.

    Example:
        >>> first, second = np.array([[0.0, 0, 10, 10]]), np.array([[20.0, 0, 40, 10]])
        >>> distance_box_iou(first, second).round(3).tolist()
        [[-0.368]]
    """
    return _similarity("distance", boxes1, boxes2, eps, fmt, aligned, out, backend)


def complete_box_iou(
    boxes1: ArrayT,
    boxes2: ArrayT,
    eps: float = 1e-7,
    *,
    fmt: str = "xyxy",
    aligned: bool = False,
    out: ArrayT | None = None,
    backend: Backend = None,
) -> ArrayT:
    """`distance_box_iou`, less a penalty for different aspect ratios.

    Args:
        boxes1: [...,N,4].
        boxes2: [...,M,4].
        eps: added to the denominators of both penalties.
        fmt, aligned, out, backend: as in `box_iou`, for upright boxes.

    Returns:
        [...,N,M], or [...,N] when aligned, with the dtype and the gradients of `box_iou`.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match.

    Example:
        >>> first, second = np.array([[0.0, 0, 10, 10]]), np.array([[20.0, 0, 40, 10]])
        >>> complete_box_iou(first, second).round(3).tolist()
        [[-0.369]]
    """
    return _similarity("complete", boxes1, boxes2, eps, fmt, aligned, out, backend)


def match_boxes(
    candidates: ArrayT,
    truth: ArrayT,
    positive: float = 0.5,
    negative: float = 0.3,
    *,
    fmt: str = "xyxy",
    backend: Backend = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Label candidates by their best IoU with the true boxes, without building the matrix.

    Args:
        candidates: [N,4], such as anchors or windows.
        truth: [M,4].
        positive: the least IoU that is labelled 1.
        negative: an IoU below it is labelled 0. One between the two is labelled -1.
        fmt, backend: as in `box_iou`, for upright boxes.

    Returns:
        Three [N] arrays: the int64 labels, the index of the best true box, and its IoU. The index
        is the lowest among equals, and -1 if M is 0.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match, or `negative` exceeds `positive`.

    Example:
        >>> candidates = np.array([[0, 0, 10, 9], [0, 0, 10, 4], [20, 20, 30, 30]])
        >>> labels, index, iou = match_boxes(candidates, np.array([[0, 0, 10, 10]]))
        >>> labels.tolist()
        [1, -1, 0]
    """
    check_arrays(candidates=candidates, truth=truth)
    if number("negative", negative) > number("positive", positive):
        raise ValueError(f"negative must not exceed positive, got {negative} and {positive}")
    dtype = working_dtype(candidates, truth)
    first = detached(kernel_boxes("candidates", candidates, fmt, dtype, "N"))
    second = detached(kernel_boxes("truth", truth, fmt, dtype, "N"))
    index, iou = call(compute.best_match, (first, second), backend)
    # 2 - 1 for a positive, 0 - 1 for a box between the thresholds, and 0 - 0 for a negative.
    labels = 2 * cast(iou >= positive, "int64") - cast(iou >= negative, "int64")
    return labels, index, iou


def _broadcast_shape(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """None if they do not broadcast. NumPy's function would fix a compiler's symbolic sizes."""
    if len(first) == len(second) == 1 and first[0] == second[0]:  # as in a loss
        return (first[0],)
    if not first or not second:
        return (*first, *second)
    rank = max(len(first), len(second))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in (first, second)]
    sizes = list(zip(*padded, strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in sizes):
        return None
    return tuple(b if a == 1 else a for a, b in sizes)


def _as_batch(boxes: Array, shared: tuple[int, ...], aligned: bool) -> Array:
    """With one leading dimension. Aligned pairs are all one image."""
    shape = boxes.shape
    full = (*shared, shape[-1]) if aligned else (*shared, shape[-2], shape[-1])
    flat = (1, math.prod(shared), shape[-1]) if aligned else (math.prod(shared), *full[-2:])
    return (boxes if shape == full else broadcast(boxes, full)).reshape(*flat)


def _similarity(
    kind: str,
    boxes1: Array,
    boxes2: Array,
    eps: float,
    fmt: str,
    aligned: bool,
    out: Array | None,
    backend: Backend,
) -> Array:
    check_arrays(boxes1=boxes1, boxes2=boxes2, **({} if out is None else {"out": out}))
    dtype = working_dtype(boxes1, boxes2)
    boxes1 = kernel_boxes("boxes1", boxes1, fmt, dtype, "...,N", kind in compute.METRICS)
    boxes2 = kernel_boxes("boxes2", boxes2, fmt, dtype, "...,N", kind in compute.METRICS)
    shape1, shape2 = boxes1.shape, boxes2.shape
    rotated1, rotated2 = shape1[-1] != 4, shape2[-1] != 4
    if rotated1 != rotated2:  # each BoundingBoxes carries a format of its own
        boxes1 = boxes1 if rotated1 else as_rotated(boxes1, "xyxy")
        boxes2 = boxes2 if rotated2 else as_rotated(boxes2, "xyxy")
    rotated = rotated1 or rotated2
    own_dims = 1 if aligned else 2
    shared = _broadcast_shape(shape1[:-own_dims], shape2[:-own_dims])
    if shared is None:
        raise ValueError(
            f"boxes2 has shape {list(shape2)}, which does not "
            f"{'pair up' if aligned else 'broadcast'} with the {list(shape1)} of boxes1"
        )
    first, second = _as_batch(boxes1, shared, aligned), _as_batch(boxes2, shared, aligned)
    shape = shared if aligned else (*shared, shape1[-2], shape2[-2])
    op: Callable[..., Array] = compute.rotated_box_iou if rotated else compute.box_iou
    options = kind, bool(aligned), dtype if rotated else number("eps", eps, 0), backend
    if out is None:
        return call(op, (first, second), *options).reshape(shape)

    check_shape("out", out, shape, "as the result has")
    if dtype_name(out) != dtype:
        raise TypeError(f"out must have dtype {dtype}, got {dtype_name(out)}")
    if backend != "reference" and _takes_result(out, first, second):
        batch = without_subclass(out).reshape(compute.result_shape(first, second, aligned))
        op(first, second, *options, batch)
        mark_written(out)
    else:
        out[...] = call(op, (first, second), *options).reshape(shape)
    return out


def _takes_result(out: Array, *inputs: Array) -> bool:
    """Whether a kernel may write straight into `out` while it reads the inputs."""
    if isinstance(out, np.ndarray):
        overlaps = any(np.may_share_memory(out, array) for array in inputs)
        return out.flags.carray and as_numpy(out) is out and not overlaps
    if not (can_skip_torch((out, *inputs)) and out.is_contiguous()):
        return False
    return not any(share_memory(out, tensor) for tensor in inputs)
