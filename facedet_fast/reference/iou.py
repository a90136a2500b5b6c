"""IoU by broadcasting, for "xyxy" boxes of one floating-point dtype."""

import math

import torch
from torch import Tensor


def box_iou(
    boxes1: Tensor, boxes2: Tensor, kind: str = "iou", aligned: bool = False, eps: float = 1e-7
) -> Tensor:
    """The overlap of every pair of boxes.

    Args:
        boxes1: [...,N,4].
        boxes2: [...,M,4].
        kind: "iou", "ios", "generalized", "distance" or "complete".
        aligned: box i meets only box i.
        eps: added to the denominators of the last two kinds' penalties.

    Returns:
        [...,N,M], or [...,N] when aligned.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]])
        >>> box_iou(boxes, boxes).tolist()
        [[1.0, 0.5], [0.5, 1.0]]
    """
    a, b = (boxes1, boxes2) if aligned else (boxes1[..., :, None, :], boxes2[..., None, :, :])
    low_a, high_a, low_b, high_b = a[..., :2], a[..., 2:], b[..., :2], b[..., 2:]
    shared = _area((high_a.minimum(high_b) - low_a.maximum(low_b)).clamp(min=0))
    if kind == "ios":
        return ratio(shared, smaller_area(_area(high_a - low_a), _area(high_b - low_b)))
    union = (_area(high_a - low_a) + _area(high_b - low_b)) - shared
    iou = ratio(shared, union)
    if kind == "iou":
        return iou

    enclosing = (high_a.maximum(high_b) - low_a.minimum(low_b)).clamp(min=0)
    if kind == "generalized":
        return iou - ratio(_area(enclosing) - union, _area(enclosing))

    apart = (low_a + high_a) / 2 - (low_b + high_b) / 2
    distance_iou = iou - ratio(apart.square().sum(-1), enclosing.square().sum(-1) + eps)
    if kind == "distance":
        return distance_iou

    aspect = 4 / math.pi**2 * (_angle(high_a - low_a) - _angle(high_b - low_b)).square()
    return distance_iou - ratio(aspect, 1 - iou + aspect + eps).detach() * aspect


def best_match(candidates: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Find the true box that each candidate overlaps most.

    Args:
        candidates: [N,4].
        truth: [M,4], with M > 0.

    Returns:
        The [N] indices and the [N] IoUs.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]])
        >>> [part.tolist() for part in best_match(boxes, boxes[:1])]
        [[0, 0], [1.0, 0.5]]
    """
    iou, index = box_iou(candidates, truth).nan_to_num(0).max(dim=1)
    return index, iou


def smaller_area(first: Tensor, second: Tensor) -> Tensor:
    """NaN unless both are finite, so that an infinite box does not contain every other."""
    return first.minimum(second) + (first + second) * 0


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return numerator / torch.where(denominator == 0, 1, denominator)


def _angle(sides: Tensor) -> Tensor:
    """atan(width / height), in a form that has a finite gradient for flat and empty boxes."""
    width, height = sides.unbind(-1)
    height = torch.where(width == 0, 1, height)
    return torch.atan2(torch.where(height < 0, -width, width), height.abs())
