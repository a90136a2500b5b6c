"""Which boxes suppress which, for the Triton kernels of NMS and of merging."""

import numpy as np
import torch
import triton
import triton.language as tl

from facedet_fast.kernels.boxes import across, down, load_boxes, overlap, overlap_of_smaller
from facedet_fast.kernels.launch import float_bits, float_from_bits
from facedet_fast.kernels.rotated import FIELDS, load_rotated, rotated_overlap


@triton.jit
def load_candidates(
    boxes: tl.tensor, idxs: tl.tensor, offset: tl.tensor, index: tl.tensor, ROTATED: tl.constexpr
) -> tl.tuple:
    """Boxes and labels. Index -1 reads box 0: it is never kept, so its marks are never used."""
    index = tl.maximum(index, 0)
    labels = tl.zeros_like(index) if idxs is None else tl.load(idxs + offset + index)
    if ROTATED:
        box = load_rotated(boxes + offset * FIELDS, index)
    else:
        box = load_boxes(boxes + offset * 4, index)
    return box, labels


@triton.jit
def suppresses(
    rivals: tl.tuple, candidates: tl.tuple, iou_bits: tl.tensor, METRIC: tl.constexpr
) -> tl.tensor:
    """[rivals, candidates]"""
    a, b = down(rivals[0]), across(candidates[0])
    if len(a) == FIELDS:
        iou = rotated_overlap(a, b, METRIC)
    elif METRIC == "ios":
        iou = overlap_of_smaller(a, b)
    else:
        iou = overlap(a, b)
    same_class = rivals[1][:, None] == candidates[1][None, :]
    return same_class & (iou > float_from_bits(iou_bits, iou.dtype))


def threshold_bits(threshold: float, dtype: torch.dtype) -> int:
    """For `suppresses`. Comparing a `dtype` with it equals comparing in float64."""
    if dtype == torch.float64:
        return float_bits(threshold)
    with np.errstate(over="ignore"):
        nearest = np.float32(threshold)
    below = np.nextafter(nearest, np.float32(0)) if float(nearest) > threshold else nearest
    return float_bits(float(below))
