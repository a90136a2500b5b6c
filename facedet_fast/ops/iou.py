"""IoU, its penalised forms, and matching boxes by it."""

import math
from collections.abc import Sequence

import numpy as np

from facedet_fast._core import try_box_iou
from facedet_fast.ops.arrays import (
    Array,
    ArrayT,
    as_numpy,
    broadcast,
    cast,
    contiguous,
    detached,
    dtype_name,
    empty,
    mark_written,
    working_dtype,
)
from facedet_fast.ops.backends import Backend, cpu, kernels_for, run_reference
from facedet_fast.ops.checks import check_arrays, check_shape, number
from facedet_fast.ops.dispatch import call, needs_dispatcher, shortcut
from facedet_fast.ops.formats import corners
from facedet_fast.ops.runtime import get_num_threads


def box_iou(
    boxes1: ArrayT,
    boxes2: ArrayT,
    fmt: str = "xyxy",
    *,
    aligned: bool = False,
    out: ArrayT | None = None,
    backend: Backend = None,
) -> ArrayT:
    """The IoU of each of [...,N,4] boxes with each of [...,M,4], as [...,N,M]. Differentiable.

    Leading dimensions broadcast. With `aligned`, box i meets only box i, which gives [...,N].
    The result is float64 if either input is, and otherwise float32. Two empty boxes give 0.
    """
    if out is None and not aligned and fmt == "xyxy" and backend in (None, "cpu"):
        if type(boxes1) is np.ndarray:
            result: Array = try_box_iou(boxes1, boxes2, get_num_threads())
        else:
            result = shortcut(try_box_iou, (boxes1, boxes2))
        if result is not None:
            return result
    return _similarity("iou", boxes1, boxes2, 0.0, fmt, aligned, out, backend)


def generalized_box_iou(
    boxes1: ArrayT,
    boxes2: ArrayT,
    *,
    fmt: str = "xyxy",
    aligned: bool = False,
    out: ArrayT | None = None,
    backend: Backend = None,
) -> ArrayT:
    """As `box_iou`, less the share of the enclosing box that neither box covers."""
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
    """As `box_iou`, less the squared ratio of the centres' distance to the enclosing diagonal."""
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
    """As `distance_box_iou`, less a penalty for different aspect ratios."""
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
    """Label [N,4] candidates by their best IoU with [M,4] true boxes, without the matrix.

    Returns:
        Three [N] arrays. The int64 labels: 1 at `positive` or above, 0 below `negative`, and -1
        between. The index of the best true box: the lowest among equals, and -1 if M is 0. Its IoU.
    """
    check_arrays(candidates=candidates, truth=truth)
    if number("negative", negative) > number("positive", positive):
        raise ValueError(f"negative must not exceed positive, got {negative} and {positive}")
    dtype = working_dtype(candidates, truth)
    first = detached(corners("candidates", candidates, fmt, dtype, "[N,4]"))
    second = detached(corners("truth", truth, fmt, dtype, "[N,4]"))
    index, iou = call(compute_best_match, first, second, backend)
    return 2 * cast(iou >= positive, "int64") - cast(iou >= negative, "int64"), index, iou


def compute_box_iou(
    boxes1: Array,
    boxes2: Array,
    kind: str,
    aligned: bool,
    eps: float,
    backend: str | None,
    out: Array | None = None,
) -> Array:
    """For [B,N,4] and [B,M,4]."""
    if backend == "reference":
        return run_reference("box_iou", boxes1, boxes2, kind, aligned, eps)
    kernels = kernels_for("box_iou", boxes1, backend)
    if out is None:
        out = empty(boxes1, result_shape(boxes1, boxes2, aligned))
    if 0 not in out.shape:
        kernels.box_iou(out, _image_by_image(boxes1), _image_by_image(boxes2), kind, aligned, eps)
    return out


def box_iou_grad(
    grad: Array, boxes1: Array, boxes2: Array, kind: str, aligned: bool, eps: float
) -> Array:
    """The gradient of `compute_box_iou` for `boxes1`, on the CPU."""
    out = empty(boxes1, boxes1.shape)
    cpu.box_iou_grad(
        out, contiguous(grad), _image_by_image(boxes1), _image_by_image(boxes2), kind, aligned, eps
    )
    return out


def compute_best_match(candidates: Array, truth: Array, backend: str | None) -> tuple[Array, Array]:
    count = candidates.shape[0]
    if count == 0 or truth.shape[0] == 0:
        index, iou = empty(candidates, (count,), "int64"), empty(candidates, (count,))
        index[...], iou[...] = -1, 0
        return index, iou
    if backend == "reference":
        return run_reference("best_match", candidates, truth)
    kernels = kernels_for("match_boxes", candidates, backend)
    return kernels.match_boxes(contiguous(candidates), contiguous(truth))


def result_shape(boxes1: Array, boxes2: Array, aligned: bool) -> tuple[int, ...]:
    return (*boxes1.shape[:-1], *(() if aligned else (boxes2.shape[-2],)))


def _image_by_image(boxes: Array) -> Array:
    """Contiguous within each image, without copying an image that is broadcast."""
    strides = boxes.strides if isinstance(boxes, np.ndarray) else boxes.stride()
    return broadcast(contiguous(boxes[:1]), boxes.shape) if strides[0] == 0 else contiguous(boxes)


def _broadcast_shape(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    extra = len(second) - len(first)
    sizes = list(zip([1] * extra + list(first), [1] * -extra + list(second), strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in sizes):
        return None
    return tuple(b if a == 1 else a for a, b in sizes)


def _as_batch(boxes: Array, shared: tuple[int, ...], aligned: bool) -> Array:
    """As [B,N,4]. Aligned pairs are all one image."""
    full = (*shared, 4) if aligned else (*shared, *boxes.shape[-2:])
    flat = (1, math.prod(shared), 4) if aligned else (math.prod(shared), *full[-2:])
    return (boxes if boxes.shape == full else broadcast(boxes, full)).reshape(flat)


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
    boxes1 = corners("boxes1", boxes1, fmt, dtype, "[...,N,4]")
    boxes2 = corners("boxes2", boxes2, fmt, dtype, "[...,N,4]")
    own_dims = 1 if aligned else 2
    shared = _broadcast_shape(boxes1.shape[:-own_dims], boxes2.shape[:-own_dims])
    if shared is None:
        raise ValueError(
            f"boxes2 has shape {list(boxes2.shape)}, which does not "
            f"{'pair up' if aligned else 'broadcast'} with the {list(boxes1.shape)} of boxes1"
        )
    first, second = _as_batch(boxes1, shared, aligned), _as_batch(boxes2, shared, aligned)
    shape = shared if aligned else (*shared, boxes1.shape[-2], boxes2.shape[-2])
    options = kind, bool(aligned), number("eps", eps, 0), backend
    if out is None:
        return call(compute_box_iou, first, second, *options).reshape(shape)

    check_shape("out", out, shape, "as the result has")
    if dtype_name(out) != dtype:
        raise TypeError(f"out must have dtype {dtype}, got {dtype_name(out)}")
    if (
        backend != "reference"
        and not needs_dispatcher(first, second, out)
        and _takes_result(out, first, second)
    ):
        compute_box_iou(first, second, *options, out.reshape(result_shape(first, second, aligned)))
        mark_written(out)
    else:
        out[...] = call(compute_box_iou, first, second, *options).reshape(shape)
    return out


def _takes_result(out: Array, *inputs: Array) -> bool:
    """Whether a kernel may write straight into `out` while it reads the inputs."""
    if isinstance(out, np.ndarray):
        overlaps = any(np.may_share_memory(out, array) for array in inputs)
        return out.flags.carray and as_numpy(out) is out and not overlaps
    storages = [array.untyped_storage().data_ptr() for array in inputs]
    return out.is_contiguous() and out.untyped_storage().data_ptr() not in storages
