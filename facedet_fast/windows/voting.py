"""Merging the many windows that fire on a face into one box and one score."""

import torch
from torch import Tensor

from facedet_fast.ops.iou import match_boxes
from facedet_fast.ops.nms import fast_nms

# Windows that score less than this do not vote.
VOTER_THRESHOLD = 0.2
_SAME_FACE_IOU = 0.3
_VOTING_IOU = 0.5


def vote(boxes: Tensor, scores: Tensor, even_support: float) -> tuple[Tensor, Tensor]:
    """Return one box and score for each cluster of windows, best first.

    A face fires windows at many neighbouring positions and scales, and a false alarm only a few.
    So the cluster's summed votes tell them apart better than its highest score. A sum of
    `even_support` scores 0.5.
    """
    if len(boxes) == 0:
        return boxes, scores
    leaders = fast_nms(boxes, scores, _SAME_FACE_IOU)
    _, clusters, overlaps = match_boxes(boxes, boxes[leaders])
    # Squared, so that many doubtful windows do not add up to a face.
    votes = scores.square() * (overlaps >= _VOTING_IOU)
    support = votes.new_zeros(len(leaders)).index_add_(0, clusters, votes)
    totals = boxes.new_zeros(len(leaders), 4).index_add_(0, clusters, boxes * votes[:, None])
    supported = support > 0  # a box without area overlaps nothing, not even itself
    means, support = totals[supported] / support[supported, None], support[supported]
    # Averaging can bring two clusters together.
    kept = fast_nms(means, support, _SAME_FACE_IOU)
    return means[kept], 1 - torch.exp2(-support[kept] / even_support)
