"""Greedy merging, for "xyxy" boxes in float32 or float64, and int64 classes."""

from facedet_fast import _core
from facedet_fast.ops.arrays import Array, as_kind_of, cast, contiguous, empty, working_dtype
from facedet_fast.ops.backends import choose_backend, run_reference
from facedet_fast.ops.backends.cpu import as_buffer
from facedet_fast.ops.backends.gpu import kernel_module
from facedet_fast.ops.compute.iou import METRICS
from facedet_fast.ops.compute.nms import check_count, nms


def merge_boxes(
    boxes: Array,
    scores: Array,
    idxs: Array | None,
    iou_threshold: float,
    metric: str,
    method: str,
    backend: str | None,
) -> tuple[Array, Array, Array]:
    """The [K,4] merged boxes, the [K] indices of their leaders, and the [N] groups."""
    check_count(boxes.shape[0])
    scores = cast(scores, working_dtype(scores))
    if backend == "reference":
        return run_reference("merge_boxes", boxes, scores, iou_threshold, idxs, metric, method)
    on_cpu = choose_backend("merge_boxes", boxes, backend) == "cpu"
    if boxes.shape[0] == 0:
        return empty(boxes, (0, 4)), empty(boxes, (0,), "int64"), empty(boxes, (0,), "int64")
    boxes, idxs = contiguous(boxes), None if idxs is None else contiguous(idxs)
    if on_cpu:
        buffers = as_buffer(boxes), as_buffer(scores), as_buffer(idxs)
        options = iou_threshold, METRICS.index(metric), method == "weighted"
        merged, leaders, groups = _core.merge_boxes(*buffers, *options)
        return as_kind_of(boxes, merged), as_kind_of(boxes, leaders), as_kind_of(boxes, groups)
    leaders = nms(boxes, scores, idxs, iou_threshold, None, None, backend, metric)
    groups = kernel_module("merge").first_leaders(boxes, idxs, leaders, iou_threshold, metric)
    return run_reference("merge_groups", boxes, scores, leaders, groups, method), leaders, groups
