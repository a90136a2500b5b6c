"""Naive PyTorch versions of every kernel, short enough to trust by reading."""

from facedet_fast.reference.alignment import align_faces
from facedet_fast.reference.conv import ACTIVATIONS, col2im, conv2d_unfold, im2col
from facedet_fast.reference.iou import best_match, box_iou
from facedet_fast.reference.merge import merge_boxes, merge_groups
from facedet_fast.reference.nms import fast_nms, padded_nms, soft_nms
from facedet_fast.reference.rotated import rotated_box_iou
from facedet_fast.reference.windows import sliding_window_detect, window_scores

__all__ = [
    "ACTIVATIONS",
    "align_faces",
    "best_match",
    "box_iou",
    "col2im",
    "conv2d_unfold",
    "fast_nms",
    "im2col",
    "merge_boxes",
    "merge_groups",
    "padded_nms",
    "rotated_box_iou",
    "sliding_window_detect",
    "soft_nms",
    "window_scores",
]
