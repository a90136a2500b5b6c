"""The public ops: check the arguments once, then run the kernel of a backend."""

from facedet_fast.ops.columns import col2im, im2col
from facedet_fast.ops.conv import conv2d_unfold
from facedet_fast.ops.formats import box_convert
from facedet_fast.ops.iou import (
    box_iou,
    complete_box_iou,
    distance_box_iou,
    generalized_box_iou,
    match_boxes,
)
from facedet_fast.ops.nms import batched_nms, fast_nms, padded_nms, soft_nms
from facedet_fast.ops.runtime import (
    get_instruction_set,
    get_num_threads,
    instruction_sets,
    set_instruction_set,
    set_num_threads,
)

__all__ = [
    "batched_nms",
    "box_convert",
    "box_iou",
    "col2im",
    "complete_box_iou",
    "conv2d_unfold",
    "distance_box_iou",
    "fast_nms",
    "generalized_box_iou",
    "get_instruction_set",
    "get_num_threads",
    "im2col",
    "instruction_sets",
    "match_boxes",
    "padded_nms",
    "set_instruction_set",
    "set_num_threads",
    "soft_nms",
]
