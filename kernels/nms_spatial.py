"""Settles most boxes of a large NMS in a fixed number of launches, by looking only at neighbours.

Boxes are sorted into groups that lie close together, and each group lists the groups whose bounds
meet its own. A round then *elects* the open boxes that no open box ahead of them would suppress,
and *strikes* those that an elected box suppresses. Greedy NMS decides both the same way. No settled
box bears on one that stays open, so greedy NMS of the open ones alone completes the answer.

A group with too many neighbours is *crowded*. It does no work, and nothing that it overlaps is
elected, so the time stays linear however dense the boxes are.
"""

import functools
import math

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.boxes import load_boxes
from facedet_fast.kernels.launch import Launch
from facedet_fast.kernels.rule import Rule, bounds_of, load_candidates, suppresses

DROPPED, KEPT, OPEN, CROWDED = (tl.constexpr(state) for state in range(4))
GROUP = tl.constexpr(32)  # one warp, so that no reduction needs a barrier
SCANNED = tl.constexpr(128)
ROUNDS = 3
# Swapping two rotated boxes changes their overlap by less than this. Electing too few is safe.
ROTATED_ASYMMETRY = 1e-4

_VARYING = ("size", "groups", "iou_bits")


@triton.jit
def _meet(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    """Whether the boxes overlap or touch. One with a NaN meets nothing."""
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])


@triton.jit(do_not_specialize=_VARYING)
def _bounds_kernel(
    boxes: tl.tensor,
    members: tl.tensor,
    bounds: tl.tensor,
    size: tl.int32,
    groups: tl.int32,
    ROTATED: tl.constexpr,
) -> None:
    group = tl.program_id(0).to(tl.int64)
    index = tl.load(members + group * GROUP + tl.arange(0, GROUP))
    box = bounds_of(load_candidates(boxes, None, group // groups * size, index, ROTATED)[0])
    counted = (index >= 0) & _meet(box, box)  # neither inverted nor NaN
    for axis in tl.static_range(2):
        low = tl.min(tl.where(counted, box[axis], float("inf")))
        high = tl.max(tl.where(counted, box[axis + 2], -float("inf")))
        tl.store(bounds + group * 4 + axis, low)
        tl.store(bounds + group * 4 + axis + 2, high)


@triton.jit(do_not_specialize=_VARYING)
def _neighbours_kernel(
    bounds: tl.tensor,
    members: tl.tensor,
    neighbours: tl.tensor,
    states: tl.tensor,
    groups: tl.int32,
    ROOM: tl.constexpr,
) -> None:
    """A group's row of `neighbours` holds their count, and then up to ROOM of them."""
    group = tl.program_id(0).to(tl.int64)
    image_bounds = bounds + group // groups * groups * 4
    own = load_boxes(bounds, group + tl.zeros((SCANNED,), tl.int64))
    row = neighbours + group * (ROOM + 1)
    count = 0
    first = 0
    while (first < groups) & (count <= ROOM):
        other = first + tl.arange(0, SCANNED)
        near = _meet(own, load_boxes(image_bounds, tl.minimum(other, groups - 1))) & (
            other < groups
        )
        found = tl.sum(near.to(tl.int32))
        if found > 0:
            slot = count + tl.cumsum(near.to(tl.int32), 0)
            tl.store(row + slot, other, near & (slot <= ROOM))
        count += found
        first += SCANNED
    tl.store(row, count)
    place = group * GROUP + tl.arange(0, GROUP)
    state = tl.where(count > ROOM, CROWDED, OPEN)
    tl.store(states + place, tl.where(tl.load(members + place) < 0, DROPPED, state))


@triton.jit(do_not_specialize=_VARYING)
def _round_kernel(
    boxes: tl.tensor,
    idxs: tl.tensor,
    members: tl.tensor,
    ranks: tl.tensor,
    neighbours: tl.tensor,
    states: tl.tensor,
    new_states: tl.tensor,
    size: tl.int32,
    groups: tl.int32,
    iou_bits: tl.int64,
    ELECT: tl.constexpr,
    ROOM: tl.constexpr,
    METRIC: tl.constexpr,
    ROTATED: tl.constexpr,
) -> None:
    STEP: tl.constexpr = 1 if ROTATED else 8
    STEPS: tl.constexpr = GROUP // STEP
    group = tl.program_id(0).to(tl.int64)
    image = group // groups
    place = group * GROUP + tl.arange(0, GROUP)
    state = tl.load(states + place).to(tl.int32)
    if tl.max((state == OPEN).to(tl.int32)) != 0:
        candidates = load_candidates(boxes, idxs, image * size, tl.load(members + place), ROTATED)
        rank = tl.load(ranks + place)
        row = neighbours + group * (ROOM + 1)
        steps = tl.load(row) * STEPS
        unbeaten = state == OPEN
        step = 0
        while step < steps:
            neighbour = image * groups + tl.load(row + 1 + step // STEPS)
            other = neighbour * GROUP + step % STEPS * STEP + tl.arange(0, STEP)
            rival_state = tl.load(states + other)[:, None]
            ahead = tl.load(ranks + other)[:, None] < rank[None, :]
            if ELECT:
                wanted = ahead & (rival_state == OPEN) | (rival_state == CROWDED)
            else:
                wanted = ahead & (rival_state == KEPT)
            rivals = load_candidates(boxes, idxs, image * size, tl.load(members + other), ROTATED)
            hit = suppresses(rivals, candidates, wanted & unbeaten[None, :], iou_bits, METRIC)
            unbeaten &= tl.max(hit.to(tl.int32), 0) == 0
            step += 1
        if ELECT:
            state = tl.where(unbeaten, KEPT, state)
        else:
            state = tl.where((state == OPEN) & ~unbeaten, DROPPED, state)
    tl.store(new_states + place, state)


@functools.lru_cache(maxsize=256)
def _plan(rule: Rule, room: int) -> tuple[Launch, Launch, Launch, Launch]:
    cautious = rule._replace(threshold=rule.threshold - ROTATED_ASYMMETRY * rule.rotated)
    return (
        Launch(_bounds_kernel, ROTATED=rule.rotated, num_warps=1, enable_fp_fusion=False),
        Launch(_neighbours_kernel, ROOM=room, num_warps=1),
        Launch(_round_kernel, ELECT=True, ROOM=room, num_warps=1, **cautious.arguments()),
        Launch(_round_kernel, ELECT=False, ROOM=room, num_warps=1, **rule.arguments()),
    )


def _grouped(boxes: Tensor, order: Tensor, rotated: bool) -> tuple[Tensor, Tensor]:
    """The boxes' indices, padded with -1, and their places in `order`: in strips by x, then by y.

    Sorting, unlike a grid, fits any scale and is not misled by outliers.
    """
    images, size = order.shape
    strip = GROUP.value * (math.isqrt(size // GROUP.value) + 1)
    order = F.pad(order, (0, -size % strip), value=-1)
    centres = boxes[..., :2] if rotated else boxes[..., :2] + boxes[..., 2:]
    centres = centres.float().gather(1, order.clamp(min=0)[..., None].expand(-1, -1, 2))
    x, y = centres.masked_fill_(order[..., None] < 0, math.inf).unbind(2)
    by_x = x.argsort(1)
    by_y = y.gather(1, by_x).view(images, -1, strip).argsort(2)
    ranks = by_x.view_as(by_y).gather(2, by_y).view_as(order)
    return order.gather(1, ranks).int(), ranks


def settle(
    boxes: Tensor, idxs: Tensor | None, order: Tensor, rule: Rule, room: int
) -> tuple[Tensor, Tensor]:
    """Return which boxes of the int64 [B,N] visiting `order` are kept, and which are still open.

    A group with more than `room` neighbours is crowded.
    """
    find_bounds, find_neighbours, elect, strike = _plan(rule, room)
    members, ranks = _grouped(boxes, order, rule.rotated)
    images, size = order.shape
    groups = members.shape[1] // GROUP.value
    programs, sizes = images * groups, (size, groups)
    bounds = boxes.new_empty((programs, 4))
    neighbours = members.new_empty((programs, room + 1))
    states, elected = (torch.empty_like(members, dtype=torch.int8) for _ in range(2))
    find_bounds(boxes, members, bounds, programs=programs, sizes=sizes)
    find_neighbours(bounds, members, neighbours, states, programs=programs, sizes=(groups,))
    shared = boxes, idxs, members, ranks.int(), neighbours
    for _ in range(ROUNDS):
        elect(*shared, states, elected, programs=programs, sizes=sizes)
        strike(*shared, elected, states, programs=programs, sizes=sizes)
    in_order = torch.empty_like(states).scatter_(1, ranks, states)[:, :size]
    return in_order == KEPT.value, in_order >= OPEN.value
