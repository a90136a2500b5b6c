"""IoU and matching, for "xyxy" boxes in float32 or float64, and "cxcywhr" ones in float64."""

import numpy as np

from facedet_fast import _core
from facedet_fast.ops.arrays import Array, broadcast, contiguous, empty
from facedet_fast.ops.backends import choose_backend, run_reference
from facedet_fast.ops.backends.cpu import as_buffer, fill
from facedet_fast.ops.backends.gpu import kernel_module
from facedet_fast.ops.runtime import get_num_threads

# In the order of their enums in csrc/boxes/problems.h.
METRICS = ("iou", "ios")
_KINDS = ("iou", "generalized", "distance", "complete", "ios")


def box_iou(
    boxes1: Array,
    boxes2: Array,
    kind: str,
    aligned: bool,
    eps: float,
    backend: str | None,
    out: Array | None = None,
) -> Array:
    """[B,N,4] and [B,M,4] to [B,N,M], or to [B,N] when aligned."""
    if backend == "reference":
        return run_reference("box_iou", boxes1, boxes2, kind, aligned, eps)
    backend = choose_backend("box_iou", boxes1, backend)
    if out is None:
        out = empty(boxes1, result_shape(boxes1, boxes2, aligned))
    if 0 in out.shape:
        return out
    boxes = _image_by_image(boxes1), _image_by_image(boxes2)
    if backend == "cpu":
        fill(_core.box_iou, out, boxes, _KINDS.index(kind), aligned, eps)
    else:
        kernel_module("iou").box_iou(out, *boxes, kind, aligned, eps)
    return out


def box_iou_grad(
    grad: Array, boxes1: Array, boxes2: Array, kind: str, aligned: bool, eps: float
) -> Array:
    """The gradient of `box_iou` for `boxes1`, on the CPU."""
    out = empty(boxes1, boxes1.shape)
    inputs = contiguous(grad), _image_by_image(boxes1), _image_by_image(boxes2)
    fill(_core.box_iou_grad, out, inputs, _KINDS.index(kind), aligned, eps)
    return out


def rotated_box_iou(
    boxes1: Array,
    boxes2: Array,
    metric: str,
    aligned: bool,
    dtype: str,
    backend: str | None,
    out: Array | None = None,
) -> Array:
    """[B,N,5] and [B,M,5] to [B,N,M] of `dtype`, or to [B,N] when aligned."""
    if backend == "reference":
        return run_reference("rotated_box_iou", boxes1, boxes2, metric, aligned, dtype)
    backend = choose_backend("box_iou", boxes1, backend)
    if out is None:
        out = empty(boxes1, result_shape(boxes1, boxes2, aligned), dtype)
    if 0 in out.shape:
        return out
    if backend == "cpu":
        boxes = _image_by_image(boxes1), _image_by_image(boxes2)
        fill(_core.rotated_box_iou, out, boxes, METRICS.index(metric), aligned)
    else:
        kernel_module("rotated").rotated_box_iou(out, boxes1, boxes2, metric)
    return out


def rotated_box_iou_grad(
    grad: Array, boxes1: Array, boxes2: Array, metric: str, aligned: bool, _dtype: str
) -> Array:
    """The gradient of `rotated_box_iou` for `boxes1`, on the CPU."""
    out = empty(boxes1, boxes1.shape)
    inputs = contiguous(grad), _image_by_image(boxes1), _image_by_image(boxes2)
    fill(_core.rotated_box_iou_grad, out, inputs, METRICS.index(metric), aligned)
    return out


def best_match(candidates: Array, truth: Array, backend: str | None) -> tuple[Array, Array]:
    """For [N,4] candidates, the [N] indices of the true boxes that they overlap most, and IoUs."""
    if candidates.shape[0] == 0 or truth.shape[0] == 0:
        index, iou = empty_matches(candidates)
        index[...], iou[...] = -1, 0
        return index, iou
    if backend == "reference":
        return run_reference("best_match", candidates, truth)
    candidates, truth = contiguous(candidates), contiguous(truth)
    if choose_backend("match_boxes", candidates, backend) != "cpu":
        return kernel_module("iou").match_boxes(candidates, truth)
    index, iou = empty_matches(candidates)
    buffers = as_buffer(index), as_buffer(iou), as_buffer(candidates), as_buffer(truth)
    _core.match_boxes(*buffers, get_num_threads())
    return index, iou


def result_shape(boxes1: Array, boxes2: Array, aligned: bool) -> tuple[int, ...]:
    rows = tuple(boxes1.shape[:-1])
    return rows if aligned else (*rows, boxes2.shape[-2])


def empty_matches(candidates: Array) -> tuple[Array, Array]:
    shape = (candidates.shape[0],)
    return empty(candidates, shape, "int64"), empty(candidates, shape)


def _image_by_image(boxes: Array) -> Array:
    """Contiguous within each image, without copying an image that is broadcast."""
    strides = boxes.strides if isinstance(boxes, np.ndarray) else boxes.stride()
    return broadcast(contiguous(boxes[:1]), boxes.shape) if strides[0] == 0 else contiguous(boxes)
