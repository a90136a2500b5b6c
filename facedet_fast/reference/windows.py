"""The lab's detector: crop every window and classify it. Put the classifier in eval mode first."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from facedet_fast.detections import Detections
from facedet_fast.reference.nms import fast_nms
from facedet_fast.windows.pyramid import scan_pyramid


@torch.no_grad()
def window_scores(
    classifier: Callable[[Tensor], Tensor],
    images: Tensor,
    window: int = 32,
    stride: int = 4,
    batch_size: int = 1,
) -> Tensor:
    """[B,C,H,W] to [B,outputs,rows,cols], with a forward pass for each `batch_size` windows."""
    windows = images.unfold(2, window, stride).unfold(3, window, stride).permute(0, 2, 3, 1, 4, 5)
    batches = windows.flatten(0, 2).split(batch_size)
    outputs = torch.cat([classifier(batch).reshape(len(batch), -1) for batch in batches])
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
) -> Detections:
    """One forward pass for each window of each scale, then NMS in Python."""

    def score(images: Tensor) -> Tensor:
        return window_scores(classifier, images, window, stride)

    boxes, scores = scan_pyramid(score, image, window, stride, scales, threshold)
    kept = fast_nms(boxes, scores, iou_threshold)
    return Detections(boxes[kept], scores[kept])
