"""NMS as a Python loop, for "xyxy" boxes in float32 or float64."""

import torch
from torch import Tensor

from facedet_fast.reference.iou import box_iou


def fast_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    score_threshold: float | None = None,
) -> Tensor:
    """Keep the best remaining box, drop those of its class that it overlaps, and repeat."""
    remaining = scores.argsort(descending=True, stable=True)
    if score_threshold is not None:
        remaining = remaining[scores[remaining] > score_threshold]
    kept = []
    while len(remaining):
        best, remaining = remaining[0], remaining[1:]
        kept.append(int(best))
        suppressed = box_iou(boxes[best, None], boxes[remaining])[0].double() > iou_threshold
        if idxs is not None:
            suppressed &= idxs[remaining] == idxs[best]
        remaining = remaining[~suppressed]
    return remaining.new_tensor(kept)


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    *,
    max_output: int,
    score_threshold: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`fast_nms`, one image at a time."""
    indices = torch.full((len(boxes), max_output), -1, device=boxes.device)
    for image, row in enumerate(indices):
        classes = None if idxs is None else idxs[image]
        kept = fast_nms(boxes[image], scores[image], iou_threshold, classes, score_threshold)
        row[: len(kept)] = kept[:max_output]
    return indices, (indices >= 0).sum(dim=1)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 1e-3,
) -> tuple[Tensor, Tensor]:
    """Take the best remaining box, decay the others' scores by their overlap, and repeat."""
    scores = scores.clone()
    remaining = torch.arange(len(scores), device=scores.device)
    kept = []
    while len(remaining := remaining[scores[remaining] > score_threshold]):
        best = remaining[scores[remaining].argmax()]
        kept.append(int(best))
        remaining = remaining[remaining != best]
        iou = box_iou(boxes[best, None], boxes[remaining])[0].double().nan_to_num(0)
        linear = torch.where(iou > iou_threshold, 1 - iou, 1)
        decay = torch.exp(-iou * iou / sigma) if method == "gaussian" else linear
        scores[remaining] *= decay.to(scores.dtype)
    return remaining.new_tensor(kept), scores[kept]
