"""Greedy merging of boxes that overlap."""

from facedet_fast.ops.arrays import ArrayT, detached, without_subclass
from facedet_fast.ops.backends import Backend
from facedet_fast.ops.checks import check_choice
from facedet_fast.ops.compute import merge as compute
from facedet_fast.ops.dispatch import call
from facedet_fast.ops.formats import in_format_of
from facedet_fast.ops.nms import checked_candidates


def merge_boxes(
    boxes: ArrayT,
    scores: ArrayT,
    iou_threshold: float,
    *,
    idxs: ArrayT | None = None,
    metric: str = "iou",
    method: str = "union",
    fmt: str = "xyxy",
    backend: Backend = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Merge each box that NMS would keep, a leader, with the boxes that it is first to suppress.

    Args:
        boxes: [N,4].
        scores: [N].
        iou_threshold: a box joins a leader if their overlap is strictly greater.
        idxs: [N] classes. A box joins only a leader of its own class.
        metric: "iou", or "ios" to divide the intersection by the smaller area.
        method: "union" gives the box around a group, and "weighted" its mean weighted by score.
            A negative score weighs nothing, and a group without finite weight keeps its leader.
        fmt: "xyxy", "xywh" or "cxcywh". torchvision's `BoundingBoxes` are read in their own.
        backend: "cpu", "triton" or "reference". By default, that of the arrays' device.

    Returns:
        The [K,4] merged boxes, their leaders' [K] scores, which descend, and the int64 [N] group
        of each input. The boxes are in the input's format, as float64 if it is and otherwise as
        float32. No result has a gradient.

    Raises:
        TypeError: for anything but dense arrays or tensors of real numbers.
        ValueError: if shapes or devices do not match, or an option is out of range.

    Example:
        >>> boxes = np.array([[0.0, 0, 10, 10], [20, 20, 30, 30], [6, 0, 11, 10]])
        >>> scores = np.array([0.9, 0.8, 0.7])
        >>> merged, best, groups = merge_boxes(boxes, scores, 0.5, metric="ios")
        >>> merged.tolist(), best.tolist(), groups.tolist()
        ([[0.0, 0.0, 11.0, 10.0], [20.0, 20.0, 30.0, 30.0]], [0.9, 0.8], [0, 1, 0])
    """
    check_choice("method", method, ("union", "weighted"))
    arrays, (threshold, _) = checked_candidates(
        boxes, scores, idxs, iou_threshold, None, metric, fmt, "N", allow_rotated=False
    )
    merged, leaders, groups = call(compute.merge_boxes, arrays, threshold, metric, method, backend)
    return in_format_of(boxes, fmt, merged), without_subclass(detached(scores))[leaders], groups
