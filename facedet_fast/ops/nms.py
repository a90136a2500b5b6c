"""Non-maximum suppression."""

import numpy as np

from facedet_fast._core import try_nms
from facedet_fast.ops.arrays import (
    FLOAT_DTYPES,
    Array,
    ArrayT,
    bits,
    cast,
    detached,
    dtype_name,
    working_dtype,
)
from facedet_fast.ops.backends import Backend
from facedet_fast.ops.checks import check_arrays, check_choice, check_shape, integer, number
from facedet_fast.ops.compute import nms as compute
from facedet_fast.ops.compute.iou import METRICS
from facedet_fast.ops.dispatch import call
from facedet_fast.ops.fast_path import try_tensors
from facedet_fast.ops.formats import kernel_boxes
from facedet_fast.ops.runtime import get_num_threads


def fast_nms(
    boxes: ArrayT,
    scores: ArrayT,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
    fmt: str = "xyxy",
    backend: Backend = None,
) -> ArrayT:
    """Exact greedy NMS, with the indices of `torchvision.ops.nms` on the CPU.

    Args:
        boxes: [N,4]. A rotated box has 5 or 8 numbers.
        scores: [N]. Ties go to the lowest index, and NaN ranks first.
        iou_threshold: a kept box suppresses those whose IoU with it is strictly greater.
        score_threshold: only scores strictly above it take part.
        max_output: the most indices to return.
        metric: "iou", or "ios" to divide the intersection by the smaller area.
        fmt: "xyxy", "xywh" or "cxcywh", or the rotated "xywhr", "cxcywhr" or "xyxyxyxy", in degrees
            counter-clockwise. torchvision's `BoundingBoxes` are read in their own.
        backend: "cpu", "triton", "cuda" or "reference". By default, that of the arrays' device.
            "cuda" leaves rotated boxes and "ios" to Triton.

    Returns:
        The int64 [K] indices of the kept boxes, by descending score.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match, or `iou_threshold` is negative or NaN.

    Example:
        >>> boxes = np.array([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]])
        >>> scores = np.array([0.9, 0.8, 0.7])
        >>> fast_nms(boxes, scores, 0.5).tolist()
        [0, 2]
    """
    if (
        score_threshold is None
        and max_output is None
        and fmt == "xyxy"
        and metric == "iou"
        and backend in (None, "cpu")
    ):
        if type(boxes) is type(scores) is np.ndarray:
            kept: Array = try_nms(boxes, scores, iou_threshold, get_num_threads())
        else:
            kept = try_tensors(try_nms, (boxes, scores), iou_threshold)
        if kept is not None:
            return kept
    arrays, thresholds = checked_candidates(
        boxes, scores, None, iou_threshold, score_threshold, metric, fmt, "N"
    )
    return call(compute.nms, arrays, *thresholds, _limit(max_output), backend, metric)


def batched_nms(
    boxes: ArrayT,
    scores: ArrayT,
    idxs: ArrayT,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_output: int | None = None,
    metric: str = "iou",
    fmt: str = "xyxy",
    backend: Backend = None,
) -> ArrayT:
    """`fast_nms` within each class, as `torchvision.ops.batched_nms`.

    Args:
        boxes: [N,4]. A rotated box has 5 or 8 numbers.
        scores: [N].
        idxs: [N], each box's class, as an integer or a float.
        iou_threshold, score_threshold, max_output, metric, fmt, backend: as in `fast_nms`.

    Returns:
        The int64 [K] indices of the kept boxes of all classes, by descending score.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match, or `iou_threshold` is negative or NaN.

    Example:
        >>> boxes = np.array([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]])
        >>> scores = np.array([0.9, 0.8, 0.7])
        >>> batched_nms(boxes, scores, np.array([0, 1, 1]), 0.5).tolist()
        [0, 1, 2]
    """
    if idxs is None:
        check_arrays(idxs=idxs)
    arrays, thresholds = checked_candidates(
        boxes, scores, idxs, iou_threshold, score_threshold, metric, fmt, "N"
    )
    return call(compute.nms, arrays, *thresholds, _limit(max_output), backend, metric)


def padded_nms(
    boxes: ArrayT,
    scores: ArrayT,
    iou_threshold: float,
    *,
    max_output: int,
    idxs: ArrayT | None = None,
    score_threshold: float | None = None,
    metric: str = "iou",
    fmt: str = "xyxy",
    backend: Backend = None,
) -> tuple[ArrayT, ArrayT]:
    """NMS on each image of a batch, into fixed shapes.

    Args:
        boxes: [B,N,4]. A rotated box has 5 or 8 numbers.
        scores: [B,N].
        max_output: the most boxes to keep in each image.
        idxs: [B,N] classes. A box suppresses only those of its own class.
        iou_threshold, score_threshold, metric, fmt, backend: as in `fast_nms`.

    Returns:
        The int64 [B,max_output] indices, padded with -1, and the [B] counts of kept boxes.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match, or `iou_threshold` is negative or NaN.

    Example:
        >>> boxes = np.array([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]])
        >>> scores = np.array([0.9, 0.8, 0.7])
        >>> indices, counts = padded_nms(boxes[None], scores[None], 0.5, max_output=3)
        >>> indices.tolist(), counts.tolist()
        ([[0, 2, -1]], [2])
    """
    arrays, thresholds = checked_candidates(
        boxes, scores, idxs, iou_threshold, score_threshold, metric, fmt, "B,N"
    )
    max_output = integer("max_output", max_output, 0)
    return call(compute.padded_nms, arrays, *thresholds, max_output, backend, metric)


def soft_nms(
    boxes: ArrayT,
    scores: ArrayT,
    *,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 1e-3,
    fmt: str = "xyxy",
    backend: Backend = None,
) -> tuple[ArrayT, ArrayT]:
    """Soft-NMS on the CPU: each box taken lowers the scores of those it overlaps.

    Args:
        boxes: [N,4].
        scores: [N].
        method: "gaussian" multiplies scores by exp(-IoU^2 / sigma). "linear" multiplies them by
            1 - IoU where the IoU exceeds `iou_threshold`.
        score_threshold: a box is dropped once its score is not above it.
        fmt: "xyxy", "xywh" or "cxcywh". torchvision's `BoundingBoxes` are read in their own.
        backend: "cpu" or "reference".

    Returns:
        The int64 [K] indices in the order taken, and their [K] decayed scores.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes do not match, an option is out of range, or boxes are on a GPU.

    Example:
        >>> boxes = np.array([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]])
        >>> scores = np.array([0.9, 0.8, 0.7])
        >>> kept, decayed = soft_nms(boxes, scores)
        >>> kept.tolist(), decayed.round(2).tolist()
        ([0, 2, 1], [0.9, 0.7, 0.21])
    """
    check_choice("method", method, ("gaussian", "linear"))
    if not number("sigma", sigma) > 0:
        raise ValueError(f"sigma must be positive, got {sigma}")
    floor = number("score_threshold", score_threshold, 0)
    arrays, (threshold, _) = checked_candidates(
        boxes, scores, None, iou_threshold, None, "iou", fmt, "N", allow_rotated=False
    )
    xyxy, values, _ = arrays
    dtype = working_dtype(xyxy, values)
    widened = cast(xyxy, dtype), cast(values, dtype)
    return call(compute.soft_nms, widened, method, float(sigma), threshold, floor, backend)


def _limit(max_output: int | None) -> int | None:
    return None if max_output is None else integer("max_output", max_output, 0)


def checked_candidates(
    boxes: Array,
    scores: Array,
    idxs: Array | None,
    iou_threshold: float,
    score_threshold: float | None,
    metric: str,
    fmt: str,
    leading: str,
    allow_rotated: bool = True,
) -> tuple[tuple[Array, Array, Array | None], tuple[float, float | None]]:
    """The arrays and the two thresholds, as the kernels take them."""
    check_arrays(boxes=boxes, scores=scores, **({} if idxs is None else {"idxs": idxs}))
    check_choice("metric", metric, METRICS)
    boxes = kernel_boxes("boxes", boxes, fmt, working_dtype(boxes), leading, allow_rotated)
    check_shape("scores", scores, boxes.shape[:-1], "one for each box")
    if dtype_name(scores) not in FLOAT_DTYPES:
        scores = cast(scores, "float64")
    if idxs is not None:
        check_shape("idxs", idxs, boxes.shape[:-1], "one for each box")
        idxs = _class_labels(idxs)
    if score_threshold is not None:
        score_threshold = number("score_threshold", score_threshold)
    iou_threshold = number("iou_threshold", iou_threshold, 0)
    return (detached(boxes), detached(scores), idxs), (iou_threshold, score_threshold)


def _class_labels(idxs: Array) -> Array:
    """int64 labels that are equal where the given ones are. Detectors often emit them as floats."""
    if dtype_name(idxs) not in FLOAT_DTYPES:
        return cast(idxs, "int64")
    return bits(cast(detached(idxs), "float64") + 0.0, "int64")  # adding zero turns -0 into 0
