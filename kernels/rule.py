"""Which boxes suppress which, for the Triton kernels of NMS and of merging."""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from facedet_fast.kernels.boxes import (
    across,
    down,
    load_boxes,
    overlap,
    overlap_of_smaller,
    shared_sides,
)
from facedet_fast.kernels.launch import float_bits, float_from_bits
from facedet_fast.kernels.rotated import FIELDS, load_rotated, rotated_overlap


class Rule(NamedTuple):
    threshold: float
    dtype: torch.dtype
    metric: str
    rotated: bool

    def arguments(self) -> dict[str, Any]:
        """For the `Launch` of a kernel that calls `suppresses`."""
        return {
            "iou_bits": _threshold_bits(self.threshold, self.dtype),
            "METRIC": self.metric,
            "ROTATED": self.rotated,
            "enable_fp_fusion": False,
            "maxnreg": 224 if self.rotated else None,  # left to choose, ptxas spills
        }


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
def bounds_of(box: tl.tuple) -> tl.tuple:
    if len(box) == FIELDS:
        bounds = box[0] - box[7], box[1] - box[7], box[0] + box[7], box[1] + box[7]
    else:
        bounds = box
    return bounds


@triton.jit
def suppresses(
    rivals: tl.tuple,
    candidates: tl.tuple,
    wanted: tl.tensor,
    iou_bits: tl.tensor,
    METRIC: tl.constexpr,
) -> tl.tensor:
    """[rivals, candidates], among the `wanted` pairs. It divides only if the edges of one meet."""
    a, b = down(rivals[0]), across(candidates[0])
    wanted &= rivals[1][:, None] == candidates[1][None, :]
    width, height = shared_sides(bounds_of(a), bounds_of(b))
    hit = tl.zeros(width.shape, tl.int1)
    # In floats, as four comparisons a pair overflow the predicate registers.
    if tl.max(tl.where(wanted, tl.minimum(width, height), -1.0)) >= 0:
        if len(a) == FIELDS:
            iou = rotated_overlap(a, b, METRIC)
        elif METRIC == "ios":
            iou = overlap_of_smaller(a, b)
        else:
            iou = overlap(a, b)
        hit = wanted & (iou > float_from_bits(iou_bits, iou.dtype))
    return hit


def _threshold_bits(threshold: float, dtype: torch.dtype) -> int:
    """Comparing a `dtype` with it equals comparing in float64."""
    if dtype == torch.float64:
        return float_bits(threshold)
    with np.errstate(over="ignore"):
        nearest = np.float32(threshold)
    below = np.nextafter(nearest, np.float32(0)) if float(nearest) > threshold else nearest
    return float_bits(float(below))
