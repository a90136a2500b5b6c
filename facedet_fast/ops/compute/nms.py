"""Non-maximum suppression, for "xyxy" boxes in float32 or float64, and int64 classes.

`nms` and `padded_nms` also take "cxcywhr" boxes in float64.
"""

import numpy as np

from facedet_fast import _core
from facedet_fast.ops.arrays import (
    Array,
    as_kind_of,
    cast,
    contiguous,
    empty,
    rounded_like,
    working_dtype,
)
from facedet_fast.ops.backends import choose_backend, run_reference
from facedet_fast.ops.backends.cpu import as_buffer
from facedet_fast.ops.backends.gpu import kernel_module
from facedet_fast.ops.compute.iou import METRICS
from facedet_fast.ops.runtime import get_num_threads


def nms(
    boxes: Array,
    scores: Array,
    idxs: Array | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int | None,
    backend: str | None,
    metric: str = "iou",
) -> Array:
    room = boxes.shape[0] if max_output is None else min(max_output, boxes.shape[0])
    if room and _takes_cuda(boxes, scores, backend, metric):
        arrays, floor = _as_kernels_take(boxes, scores, idxs, score_threshold)
        return kernel_module("nms", "cuda").nms(*arrays, iou_threshold, floor, room)
    batch = boxes[None], scores[None], None if idxs is None else idxs[None]
    indices, counts = _suppress(*batch, iou_threshold, score_threshold, room, backend, metric, True)
    return as_kind_of(boxes, indices[0, : int(counts[0])])


def padded_nms(boxes: Array, *arguments: Array) -> tuple[Array, Array]:
    """As `nms`, for a batch of images."""
    indices, counts = _suppress(boxes, *arguments)
    return as_kind_of(boxes, indices), as_kind_of(boxes, counts)


def soft_nms(
    boxes: Array,
    scores: Array,
    method: str,
    sigma: float,
    iou_threshold: float,
    score_threshold: float,
    backend: str | None,
) -> tuple[Array, Array]:
    options = sigma, iou_threshold, score_threshold
    if backend == "reference":
        return run_reference("soft_nms", boxes, scores, method, *options)
    choose_backend("soft_nms", boxes, backend, gpu_backends=())
    buffers = as_buffer(contiguous(boxes)), as_buffer(contiguous(scores))
    kept, decayed = _core.soft_nms(*buffers, method == "gaussian", *options)
    return as_kind_of(boxes, kept), as_kind_of(boxes, decayed)


def check_count(count: int) -> None:
    if count > _core.MAX_BOXES:
        raise ValueError(f"boxes holds {count:,} boxes, more than the limit of {_core.MAX_BOXES:,}")


def _takes_cuda(boxes: Array, scores: Array, backend: str | None, metric: str) -> bool:
    """Whether the call goes to the CUDA module, which knows only IoU of upright boxes."""
    if not getattr(boxes, "is_cuda", False) or metric != "iou" or boxes.shape[-1] != 4:
        return False
    if backend is None:
        return kernel_module("nms", "cuda").is_preferred(scores)
    return backend == "cuda"


def _as_kernels_take(
    boxes: Array, scores: Array, idxs: Array | None, score_threshold: float | None
) -> tuple[tuple[Array, Array, Array | None], float | None]:
    check_count(scores.shape[-1])
    if score_threshold is not None:
        # As `scores > score_threshold` does, so that a score of 0.3 is not above 0.3.
        score_threshold = rounded_like(scores, score_threshold)
    scores = contiguous(cast(scores, working_dtype(scores)))
    return (contiguous(boxes), scores, None if idxs is None else contiguous(idxs)), score_threshold


def _suppress(
    boxes: Array,
    scores: Array,
    idxs: Array | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
    backend: str | None,
    metric: str = "iou",
    may_wait: bool = False,
) -> tuple[Array, Array]:
    """The padded indices and the counts. The CPU's are NumPy arrays, which are quicker to cut."""
    images, count = scores.shape
    arrays, score_threshold = _as_kernels_take(boxes, scores, idxs, score_threshold)
    if backend == "reference":
        options = {"max_output": max_output, "score_threshold": score_threshold, "metric": metric}
        return run_reference("padded_nms", *arrays[:2], iou_threshold, idxs, **options)
    chosen = choose_backend("nms", boxes, backend, gpu_backends=("triton", "cuda"))
    if images == 0 or count == 0 or max_output == 0:
        indices = empty(boxes, (images, max_output), "int64")
        counts = empty(boxes, (images,), "int64")
        indices[...], counts[...] = -1, 0
        return indices, counts
    thresholds = iou_threshold, score_threshold
    if _takes_cuda(boxes, scores, backend, metric):
        return kernel_module("nms", "cuda").padded_nms(*arrays, *thresholds, max_output)
    if chosen != "cpu":
        return kernel_module("nms").padded_nms(*arrays, *thresholds, max_output, metric, may_wait)
    indices, counts = np.empty((images, max_output), np.int64), np.empty(images, np.int64)
    buffers = as_buffer(arrays[0]), as_buffer(arrays[1]), as_buffer(arrays[2])
    _core.padded_nms(
        indices, counts, *buffers, *thresholds, METRICS.index(metric), get_num_threads()
    )
    return indices, counts
