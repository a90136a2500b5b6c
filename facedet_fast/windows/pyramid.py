"""Scans an image pyramid and turns window scores into boxes."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_fast.ops.checks import number
from facedet_fast.windows.geometry import scaled_size
from facedet_fast.windows.offsets import decode_offsets

MAX_LEVEL_PIXELS = 1 << 30


def rescale(images: Tensor, scale: float) -> Tensor:
    """[B,C,H,W] resized bilinearly, with the sides rounded down."""
    size = scaled_size(images.shape[2], images.shape[3], scale)
    if size == images.shape[2:]:
        return images
    return F.interpolate(images, size, mode="bilinear", align_corners=False)


@torch.no_grad()
def scan_pyramid(
    score: Callable[[Tensor], Tensor],
    image: Tensor,
    window: int,
    stride: int,
    scales: Sequence[float],
    threshold: float,
    from_logits: bool = True,
) -> tuple[Tensor, Tensor]:
    """The [K,4] boxes and [K] probabilities of the windows above `threshold`, before NMS.

    `score` maps [1,C,H,W] to [1,outputs,rows,cols].
    """
    if image.ndim != 3:
        raise ValueError(f"image must have shape [C,H,W], got {list(image.shape)}")
    if not image.is_floating_point():
        raise TypeError(f"image must be floating point, got dtype {image.dtype}")
    number("threshold", threshold)
    _, height, width = image.shape
    for scale in scales:
        if not 0 < scale <= math.sqrt(MAX_LEVEL_PIXELS / max(height * width, 1)):
            raise ValueError(
                f"scales must be positive and give at most {MAX_LEVEL_PIXELS:,} pixels, got {scale}"
            )
    dtype = torch.promote_types(image.dtype, torch.float32)
    found = [image.new_empty((0, 5), dtype=dtype)]
    for scale in scales:
        if min(scaled_size(height, width, scale)) < window:
            continue
        outputs = score(rescale(image[None], scale))[0].to(dtype)
        probabilities = _probabilities(outputs, from_logits)
        rows, columns = (probabilities > threshold).nonzero().unbind(1)
        corners = torch.stack([columns, rows], dim=1).to(dtype) * stride
        boxes = torch.cat([corners, corners + window], dim=1)
        if len(outputs) == 5:
            boxes = decode_offsets(boxes, outputs[1:, rows, columns].T)
        found.append(torch.cat([boxes / scale, probabilities[rows, columns, None]], dim=1))
    boxes, scores = torch.cat(found).split([4, 1], dim=1)
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height] * 2)), scores[:, 0]


def _probabilities(outputs: Tensor, from_logits: bool) -> Tensor:
    if len(outputs) not in (1, 2, 5):
        raise ValueError(
            "the classifier must give a logit, the logits of background and object, or a logit "
            f"and four box offsets; got {len(outputs)} outputs"
        )
    if not from_logits:
        return outputs[1 if len(outputs) == 2 else 0]
    return (outputs[1] - outputs[0] if len(outputs) == 2 else outputs[0]).sigmoid()
