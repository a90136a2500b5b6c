"""Non-maximum suppression."""

import numpy as np

from facedet_fast._core import MAX_BOXES, try_nms
from facedet_fast.ops.arrays import (
    FLOAT_DTYPES,
    Array,
    ArrayT,
    bits,
    cast,
    contiguous,
    detached,
    dtype_name,
    empty,
    rounded_like,
    working_dtype,
)
from facedet_fast.ops.backends import Backend, kernels_for, run_reference
from facedet_fast.ops.checks import check_arrays, check_choice, check_shape, integer, number
from facedet_fast.ops.dispatch import call, shortcut
from facedet_fast.ops.formats import corners
from facedet_fast.ops.runtime import get_num_threads


def fast_nms(
    boxes: ArrayT,
    scores: ArrayT,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_output: int | None = None,
    fmt: str = "xyxy",
    backend: Backend = None,
) -> ArrayT:
    """Exact greedy NMS, with the indices of `torchvision.ops.nms` on the CPU.

    Args:
        boxes: [N,4], in the format `fmt`.
        scores: [N]. Ties go to the lowest index, and NaN ranks first.
        iou_threshold: a kept box suppresses those whose IoU with it is strictly greater.
        score_threshold: only scores strictly above it take part.
        max_output: the most indices to return.

    Returns:
        The int64 [K] indices of the kept boxes, by descending score.
    """
    if (
        score_threshold is None
        and max_output is None
        and fmt == "xyxy"
        and backend in (None, "cpu")
    ):
        if type(boxes) is np.ndarray:
            kept: Array = try_nms(boxes, scores, iou_threshold, get_num_threads())
        else:
            kept = shortcut(try_nms, (boxes, scores), iou_threshold)
        if kept is not None:
            return kept
    arguments = _checked(boxes, scores, None, iou_threshold, score_threshold, fmt, "[N,4]")
    return call(compute_nms, *arguments, _limit(max_output), backend)


def batched_nms(
    boxes: ArrayT,
    scores: ArrayT,
    idxs: ArrayT,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    max_output: int | None = None,
    fmt: str = "xyxy",
    backend: Backend = None,
) -> ArrayT:
    """`fast_nms` within each class. `idxs` is [N], and holds each box's class."""
    check_arrays(idxs=idxs)
    arguments = _checked(boxes, scores, idxs, iou_threshold, score_threshold, fmt, "[N,4]")
    return call(compute_nms, *arguments, _limit(max_output), backend)


def padded_nms(
    boxes: ArrayT,
    scores: ArrayT,
    iou_threshold: float,
    *,
    max_output: int,
    idxs: ArrayT | None = None,
    score_threshold: float | None = None,
    fmt: str = "xyxy",
    backend: Backend = None,
) -> tuple[ArrayT, ArrayT]:
    """NMS on each image of [B,N,4] boxes, with [B,N] scores and classes, into fixed shapes.

    Returns:
        The int64 [B,max_output] indices, padded with -1, and the [B] counts of kept boxes.
    """
    arguments = _checked(boxes, scores, idxs, iou_threshold, score_threshold, fmt, "[B,N,4]")
    return call(compute_padded_nms, *arguments, integer("max_output", max_output, 0), backend)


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

    "gaussian" multiplies them by exp(-IoU^2 / sigma). "linear" multiplies them by 1 - IoU where
    the IoU exceeds `iou_threshold`. A box is dropped once its score is not above `score_threshold`.

    Returns:
        The int64 [K] indices in the order taken, and their [K] decayed scores.
    """
    check_choice("method", method, ("gaussian", "linear"))
    if not number("sigma", sigma) > 0:
        raise ValueError(f"sigma must be positive, got {sigma}")
    floor = number("score_threshold", score_threshold, 0)
    xyxy, values, _, threshold, _ = _checked(boxes, scores, None, iou_threshold, None, fmt, "[N,4]")
    dtype = working_dtype(xyxy, values)
    arrays = cast(xyxy, dtype), cast(values, dtype)
    return call(compute_soft_nms, *arrays, method, float(sigma), threshold, floor, backend)


def compute_nms(
    boxes: Array,
    scores: Array,
    idxs: Array | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int | None,
    backend: str | None,
) -> Array:
    room = boxes.shape[0] if max_output is None else min(max_output, boxes.shape[0])
    batch = boxes[None], scores[None], None if idxs is None else idxs[None]
    indices, counts = compute_padded_nms(*batch, iou_threshold, score_threshold, room, backend)
    return indices[0, : int(counts[0])]


def compute_padded_nms(
    boxes: Array,
    scores: Array,
    idxs: Array | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
    backend: str | None,
) -> tuple[Array, Array]:
    images, count = scores.shape
    if count > MAX_BOXES:
        raise ValueError(f"boxes holds {count:,} boxes, more than the limit of {MAX_BOXES:,}")
    if score_threshold is not None:
        # As `scores > score_threshold` does, so that a score of 0.3 is not above 0.3.
        score_threshold = rounded_like(scores, score_threshold)
    scores = cast(scores, working_dtype(scores))
    if backend == "reference":
        options = {"max_output": max_output, "score_threshold": score_threshold}
        return run_reference("padded_nms", boxes, scores, iou_threshold, idxs, **options)
    kernels = kernels_for("nms", boxes, backend)
    if images == 0 or count == 0 or max_output == 0:
        indices, counts = (
            empty(boxes, (images, max_output), "int64"),
            empty(boxes, (images,), "int64"),
        )
        indices[...], counts[...] = -1, 0
        return indices, counts
    arrays = contiguous(boxes), contiguous(scores), None if idxs is None else contiguous(idxs)
    return kernels.padded_nms(*arrays, iou_threshold, score_threshold, max_output)


def compute_soft_nms(
    boxes: Array,
    scores: Array,
    method: str,
    sigma: float,
    iou_threshold: float,
    score_threshold: float,
    backend: str | None,
) -> tuple[Array, Array]:
    options = method, sigma, iou_threshold, score_threshold
    if backend == "reference":
        return run_reference("soft_nms", boxes, scores, *options)
    kernels = kernels_for("soft_nms", boxes, backend)
    return kernels.soft_nms(contiguous(boxes), contiguous(scores), *options)


def _limit(max_output: int | None) -> int | None:
    return None if max_output is None else integer("max_output", max_output, 0)


def _checked(
    boxes: Array,
    scores: Array,
    idxs: Array | None,
    iou_threshold: float,
    score_threshold: float | None,
    fmt: str,
    shape: str,
) -> tuple[Array, Array, Array | None, float, float | None]:
    check_arrays(boxes=boxes, scores=scores, **({} if idxs is None else {"idxs": idxs}))
    boxes = corners("boxes", boxes, fmt, working_dtype(boxes), shape)
    check_shape("scores", scores, boxes.shape[:-1], "one for each box")
    if dtype_name(scores) not in FLOAT_DTYPES:
        scores = cast(scores, "float64")
    if idxs is not None:
        check_shape("idxs", idxs, boxes.shape[:-1], "one for each box")
        idxs = _class_labels(idxs)
    if score_threshold is not None:
        score_threshold = number("score_threshold", score_threshold)
    iou_threshold = number("iou_threshold", iou_threshold, 0)
    return detached(boxes), detached(scores), idxs, iou_threshold, score_threshold


def _class_labels(idxs: Array) -> Array:
    """int64 labels that are equal where the given ones are. Detectors often emit them as floats."""
    if dtype_name(idxs) not in FLOAT_DTYPES:
        return cast(idxs, "int64")
    return bits(cast(detached(idxs), "float64") + 0.0, "int64")  # adding zero turns -0 into 0
