"""NMS as a Python loop, for "xyxy" boxes in float32 or float64, or "cxcywhr" ones."""

import torch
from torch import Tensor

from facedet_fast.reference.iou import box_iou
from facedet_fast.reference.rotated import rotated_box_iou


def fast_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    score_threshold: float | None = None,
    metric: str = "iou",
) -> Tensor:
    """Greedy NMS, by the loop in `greedy_groups`.

    Args:
        boxes: [N,4], or [N,5] if rotated.
        scores: [N].
        iou_threshold, idxs, score_threshold, metric: as in `facedet_fast.batched_nms`.

    Returns:
        The [K] kept indices, by descending score.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]])
        >>> fast_nms(boxes, torch.tensor([0.8, 0.9]), 0.4).tolist()
        [1]
    """
    return greedy_groups(boxes, scores, iou_threshold, idxs, score_threshold, metric)[0]


def greedy_groups(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None,
    score_threshold: float | None,
    metric: str,
) -> tuple[Tensor, Tensor]:
    """Keep the best remaining box, drop those of its class that it overlaps, and repeat.

    Returns the kept indices, and for each box the round in which it was kept or dropped.
    """
    overlap = rotated_box_iou if boxes.shape[-1] == 5 else box_iou
    remaining = scores.argsort(descending=True, stable=True)
    groups = torch.full_like(remaining, -1)
    if score_threshold is not None:
        remaining = remaining[scores[remaining] > score_threshold]
    kept: list[int] = []
    while len(remaining):
        groups[remaining] = len(kept)
        best, remaining = remaining[0], remaining[1:]
        kept.append(int(best))
        overlaps = overlap(boxes[best, None], boxes[remaining], metric)[0]
        suppressed = overlaps.double() > iou_threshold
        if idxs is not None:
            suppressed &= idxs[remaining] == idxs[best]
        remaining = remaining[~suppressed]
    return remaining.new_tensor(kept), groups


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    *,
    max_output: int,
    score_threshold: float | None = None,
    metric: str = "iou",
) -> tuple[Tensor, Tensor]:
    """`fast_nms`, one image at a time.

    Args:
        boxes: [B,N,4], or [B,N,5] if rotated.
        scores: [B,N].
        iou_threshold, idxs, max_output, score_threshold, metric: as in `facedet_fast.padded_nms`.

    Returns:
        The [B,max_output] indices, padded with -1, and the [B] counts.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]])
        >>> padded_nms(boxes[None], torch.tensor([[0.8, 0.9]]), 0.4, max_output=2)[0].tolist()
        [[1, -1]]
    """
    indices = torch.full((len(boxes), max_output), -1, device=boxes.device)
    for image, row in enumerate(indices):
        classes = None if idxs is None else idxs[image]
        kept = fast_nms(
            boxes[image], scores[image], iou_threshold, classes, score_threshold, metric
        )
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
    """Take the best remaining box, decay the others' scores by their overlap, and repeat.

    Args:
        boxes: [N,4].
        scores: [N].
        method, sigma, iou_threshold, score_threshold: as in `facedet_fast.soft_nms`.

    Returns:
        The [K] indices in the order taken, and their [K] decayed scores.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5]])
        >>> soft_nms(boxes, torch.tensor([1.0, 0.5]), "linear")[1].tolist()
        [1.0, 0.25]
    """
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
