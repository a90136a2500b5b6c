"""Finds the group of each box, once NMS has found their leaders, in Triton."""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import Launch, divide_up
from facedet_fast.kernels.nms import RIVALS, TILE
from facedet_fast.kernels.rule import Rule, load_candidates, suppresses


@triton.jit(do_not_specialize=("size", "count", "iou_bits"))
def _first_leader_kernel(
    boxes: tl.tensor,
    idxs: tl.tensor,
    leaders: tl.tensor,
    groups: tl.tensor,
    size: tl.int32,
    count: tl.int32,
    iou_bits: tl.int64,
    METRIC: tl.constexpr,
    ROTATED: tl.constexpr,
) -> None:
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    candidates = load_candidates(boxes, idxs, 0, tl.where(index < size, index, -1), ROTATED)
    best = tl.zeros((RIVALS, TILE), tl.int32) + count
    first = 0
    while first < count:
        group = tl.minimum(first + tl.arange(0, RIVALS), count - 1)
        leader = tl.load(leaders + group).to(tl.int32)
        rivals = load_candidates(boxes, idxs, 0, leader, ROTATED)
        # A leader without area does not overlap itself.
        joins = leader[:, None] == index
        joins |= suppresses(rivals, candidates, best == count, iou_bits, METRIC)
        best = tl.where(joins, tl.minimum(best, group[:, None]), best)
        first += RIVALS
    tl.store(groups + index, tl.min(best, 0), index < size)


@functools.lru_cache(maxsize=256)
def _plan(rule: Rule) -> Launch:
    return Launch(_first_leader_kernel, **rule.arguments())


def first_leaders(
    boxes: Tensor, idxs: Tensor | None, leaders: Tensor, iou_threshold: float, metric: str
) -> Tensor:
    """For contiguous [N,4] boxes, the position of the first of `leaders` that suppresses each."""
    groups = boxes.new_empty(len(boxes), dtype=torch.int64)
    launch = _plan(Rule(iou_threshold, boxes.dtype, metric, rotated=False))
    programs = divide_up(len(boxes), TILE.value)
    launch(boxes, idxs, leaders, groups, programs=programs, sizes=(len(boxes), len(leaders)))
    return groups
