"""What the networks minimise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_fast.detector.layers import Grid
from facedet_fast.detector.single_stage import decode_boxes
from facedet_fast.ops.iou import box_iou, distance_box_iou
from facedet_fast.training.samples import BACKGROUND, FACE, has_box
from facedet_fast.training.targets import IGNORED, NEARBY, POSITIVE

_BOX_WEIGHT, _NEARBY_BOX_WEIGHT = 1.0, 0.15


def window_loss(outputs: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
    """Return cross-entropy over faces and background, plus a box loss over windows near a face.

    Windows in the ignore band learn their box too: they may score highly, and must then point at
    the face.
    """
    scored = (labels == FACE) | (labels == BACKGROUND)
    located = has_box(labels)
    score_loss = F.binary_cross_entropy_with_logits(
        outputs[scored, 0], labels[scored].to(outputs.dtype), reduction="sum"
    )
    box_loss = F.smooth_l1_loss(outputs[located, 1:], offsets[located], beta=0.05, reduction="sum")
    return (score_loss + box_loss) / len(labels)


def head_loss(outputs: Tensor, roles: Tensor, boxes: Tensor, grid: Grid) -> Tensor:
    """Return one head's focal and box losses, summed over its cells [B,rows,columns].

    A positive cell's target is the IoU of its own box, so that scores compare across face sizes.
    """
    outputs = outputs.permute(0, 2, 3, 1).float()
    cells = ((roles == POSITIVE) | (roles == NEARBY)).nonzero(as_tuple=True)
    _, rows, columns = cells
    predicted, truth = decode_boxes(outputs[cells], rows, columns, grid), boxes[cells]
    positive = roles[cells] == POSITIVE
    overlaps = box_iou(predicted.detach(), truth, aligned=True)
    box_weights = torch.where(positive, _BOX_WEIGHT, _NEARBY_BOX_WEIGHT)
    box_loss = (box_weights * (1 - distance_box_iou(predicted, truth, aligned=True))).sum()

    logits = outputs[..., 0].contiguous()
    wanted = torch.zeros_like(logits).index_put_(cells, overlaps * positive)
    # Background fades as it becomes easy, as in focal loss. Faces never do.
    weights = logits.detach().sigmoid().square_() * (roles != IGNORED)
    weights[cells] = torch.where(positive, 0.5, weights[cells] * (overlaps < 0.55))
    return box_loss + F.binary_cross_entropy_with_logits(
        logits, wanted, weights * 2, reduction="sum"
    )
