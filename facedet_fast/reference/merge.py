"""Greedy merging as a Python loop, for "xyxy" boxes in float32 or float64."""

import torch
from torch import Tensor

from facedet_fast.reference.nms import greedy_groups


def merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    metric: str = "iou",
    method: str = "union",
) -> tuple[Tensor, Tensor, Tensor]:
    """Merge each box that NMS keeps with those that it is first to suppress.

    Args:
        boxes: [N,4].
        scores: [N].
        iou_threshold, idxs, metric, method: as in `facedet_fast.merge_boxes`.

    Returns:
        The [K,4] merged boxes, the [K] indices of their leaders, and the [N] groups.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]])
        >>> merge_boxes(boxes, torch.tensor([0.8, 0.9]), 0.4)[0].tolist()
        [[0.0, 0.0, 10.0, 10.0]]
    """
    leaders, groups = greedy_groups(boxes, scores, iou_threshold, idxs, None, metric)
    return merge_groups(boxes, scores, leaders, groups, method), leaders, groups


def merge_groups(
    boxes: Tensor, scores: Tensor, leaders: Tensor, groups: Tensor, method: str
) -> Tensor:
    """Each group's union, or its mean weighted by score.

    Args:
        boxes: [N,4].
        scores: [N].
        leaders: [K], the index of each group's best box.
        groups: [N].
        method: "union" or "weighted".

    Returns:
        [K,4].

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]])
        >>> leaders, groups = torch.tensor([0]), torch.tensor([0, 0])
        >>> merge_groups(boxes, torch.ones(2), leaders, groups, "weighted").tolist()
        [[0.0, 0.0, 10.0, 7.5]]
    """
    merged = boxes[leaders]
    if method == "union":
        index = groups[:, None].expand(-1, 2)
        low = merged[:, :2].scatter_reduce(0, index, boxes[:, :2], "amin")
        high = merged[:, 2:].scatter_reduce(0, index, boxes[:, 2:], "amax")
        return torch.cat([low, high], dim=1)

    # Offsets from the leader, so that a box on its own comes back unchanged.
    offsets = (boxes.double() - merged[groups]).index_fill_(0, leaders, 0)
    weights = scores.double().clamp(min=0)[:, None]
    totals = weights.new_zeros(len(leaders), 1).index_add_(0, groups, weights)
    sums = offsets.new_zeros(len(leaders), 4).index_add_(0, groups, weights * offsets)
    means = (merged + sums / totals).to(boxes.dtype)
    return means.where((totals > 0) & totals.isfinite(), merged)
