"""What the window network minimises."""

import torch.nn.functional as F
from torch import Tensor

from facedet_fast.training.samples import BACKGROUND, FACE, has_box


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
