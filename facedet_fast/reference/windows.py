"""Sliding windows: crop each one and classify it. Put the classifier in eval mode first."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_fast.reference.nms import fast_nms

# An untrained network can predict any size of box. This limit keeps exp() finite.
MAX_LOG_RATIO = math.log(64)


@dataclass(frozen=True, eq=False)
class KeptWindows:
    """[K,4] "xyxy" boxes, and their [K] probabilities in descending order."""

    boxes: Tensor
    scores: Tensor

    def __len__(self) -> int:
        return len(self.scores)


@torch.no_grad()
def window_scores(
    classifier: Callable[[Tensor], Tensor],
    images: Tensor,
    window: int = 32,
    stride: int = 4,
    batch_size: int = 1,
) -> Tensor:
    """The classifier's outputs for every window, with a forward pass for each `batch_size`.

    Args:
        classifier: maps [N,C,window,window] to [N,outputs].
        images: [B,C,H,W].

    Returns:
        [B,outputs,rows,cols].

    Example:
        >>> window_scores(lambda x: x.sum((1, 2, 3)), torch.ones(1, 1, 2, 4), 2, 2).tolist()
        [[[[4.0, 4.0]]]]
    """
    windows = images.unfold(2, window, stride).unfold(3, window, stride).permute(0, 2, 3, 1, 4, 5)
    batches = windows.flatten(0, 2).split(batch_size)
    # Cloned, as a classifier may write to its input.
    outputs = torch.cat([classifier(batch.clone()).reshape(len(batch), -1) for batch in batches])
    return outputs.unflatten(0, windows.shape[:3]).permute(0, 3, 1, 2)


def sliding_window_detect(
    classifier: Callable[[Tensor], Tensor],
    image: Tensor,
    window: int = 32,
    stride: int = 4,
    scales: Sequence[float] = (1.0,),
    threshold: float = 0.5,
    *,
    iou_threshold: float = 0.5,
) -> KeptWindows:
    """One forward pass for each window of each scale, then NMS in Python.

    Args:
        classifier: gives one logit, the logits of background and object, or a logit and four box
            offsets.
        image: float [C,H,W].
        window, stride, scales, threshold, iou_threshold: as in the fast version.

    Returns:
        The boxes in the image's pixels, and their probabilities.

    Example:
        >>> image = torch.tensor([[[-1.0, -1, 1, 1], [-1, -1, 1, 1]]])
        >>> sliding_window_detect(lambda x: x.sum((1, 2, 3)), image, 2, 2).boxes.tolist()
        [[2.0, 0.0, 4.0, 2.0]]
    """
    _, height, width = image.shape
    hits = []
    for scale in scales:
        size = int(height * scale), int(width * scale)
        if min(size) < window:
            continue
        level = F.interpolate(image[None], size, mode="bilinear")
        grid = window_scores(classifier, level, window, stride)[0]
        for row, column in product(range(grid.shape[1]), range(grid.shape[2])):
            outputs = grid[:, row, column]
            logit = outputs[1] - outputs[0] if len(outputs) == 2 else outputs[0]
            if logit.sigmoid() > threshold:
                box = _box(column * stride, row * stride, window, outputs[1:].tolist())
                hits.append([*(side / scale for side in box), float(logit.sigmoid())])
    dtype = torch.promote_types(image.dtype, torch.float32)
    found = image.new_tensor(hits, dtype=dtype).reshape(-1, 5)
    boxes = found[:, :4].clamp(min=0).minimum(found.new_tensor([width, height, width, height]))
    kept = fast_nms(boxes, found[:, 4], iou_threshold)
    return KeptWindows(boxes[kept], found[kept, 4])


def _box(left: int, top: int, window: int, offsets: list[float]) -> list[float]:
    """The window itself, or moved and resized by four offsets."""
    shift_x, shift_y, log_width, log_height = offsets if len(offsets) == 4 else (0, 0, 0, 0)
    x, y = left + window * (0.5 + shift_x), top + window * (0.5 + shift_y)
    half_width = window / 2 * math.exp(min(log_width, MAX_LOG_RATIO))
    half_height = window / 2 * math.exp(min(log_height, MAX_LOG_RATIO))
    return [x - half_width, y - half_height, x + half_width, y + half_height]
