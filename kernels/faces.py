"""From a detector's heads to faces in Triton, as `csrc/detector/faces.cpp` does it.

No launch depends on how many candidates there are, so they all fit in a CUDA graph. *Collecting*
appends each image's candidates to its list, in any order. *Leading* is NMS by one program an image.
*Voting* gives each leader the mean of those that agree with it.

A face is a row of float32: its box, its score, and its extra channels. Loops are `while`, because
Triton 3.6 cannot interpret `range` over a run-time value.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels import nms
from facedet_fast.kernels.boxes import load_boxes, overlap
from facedet_fast.kernels.launch import AnySize, Launch, divide_up, power_of_two

BLOCK = tl.constexpr(128)
SCORE = tl.constexpr(4)  # its column in a face
# The candidates that one program holds in its registers. Beyond it, see `crowded_leaders`.
MOST_CANDIDATES = 1024
# Shared among the images of a batch.
_VOTING_PROGRAMS = 512


class HeadCells(NamedTuple):
    """One head of one level: contiguous [B,rows,columns,channels] from `offset` in a buffer."""

    offset: int
    rows: int
    columns: int
    stride: float
    centre: float
    unit_side: float
    lowest: float
    highest: float


# A row of `block_table` holds those, the block's first cell in its head, and that in its image.
_TABLE_WIDTH = tl.constexpr(len(HeadCells._fields) + 2)


class Candidates(NamedTuple):
    """Each image's list has room for all its cells."""

    counts: Tensor  # int32 [B]
    keys: Tensor  # int64 [B,cells]: the score's bits, and then the cell, negated to break ties
    boxes: Tensor  # [B,cells,4]
    places: Tensor  # [B,cells,4]: the cell's row, its head's stride and centre, and the score
    extras: Tensor  # [B,cells,channels]: decoded, after five columns that are not used


def block_table(heads: Sequence[HeadCells]) -> np.ndarray:
    """Return a row for each block of an image's cells. float64 holds its integers exactly."""
    tables, cells_before = [], 0
    for head in heads:
        first = np.arange(0, head.rows * head.columns, BLOCK.value, dtype=np.float64)
        tables.append(
            np.column_stack([np.tile(head, (len(first), 1)), first, cells_before + first])
        )
        cells_before += head.rows * head.columns
    return np.concatenate(tables)


@triton.jit
def _clear_kernel(counts: tl.tensor, images: tl.tensor) -> None:
    image = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(counts + image, 0, image < images)


def bind_clear(found: Candidates) -> Callable[[], None]:
    """Return a launch that empties the lists."""
    images = len(found.counts)
    launch = Launch(_clear_kernel, divide_up(images, BLOCK.value), images=AnySize(images))
    return partial(launch, found.counts)


@triton.jit
def _exp(x: tl.tensor) -> tl.tensor:
    """Rounded as the C library's is. In float32, Triton's is approximate."""
    return tl.exp(x.to(tl.float64)).to(tl.float32)


@triton.jit
def _extent(centre: tl.tensor, side: tl.tensor, limit: tl.tensor) -> tl.tuple:
    near, far = centre - side * 0.5, centre + side * 0.5
    return tl.where(near > 0, near, 0.0), tl.where(far < limit, far, limit)


@triton.jit
def _store_fours(target: tl.tensor, index: tl.tensor, four: tl.tuple, mask: tl.tensor) -> None:
    """What `load_boxes` reads."""
    values = tl.reshape(tl.join(tl.join(four[0], four[2]), tl.join(four[1], four[3])), (BLOCK, 4))
    tl.store(target + (index[:, None] * 4 + tl.arange(0, 4)), values, mask[:, None])


@triton.jit
def _collect_kernel(
    heads: tl.tensor,
    table: tl.tensor,
    counts: tl.tensor,
    keys: tl.tensor,
    boxes: tl.tensor,
    places: tl.tensor,
    extras: tl.tensor,
    blocks: tl.tensor,
    room: tl.tensor,
    size: tl.tuple,
    lowest_logit: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    X_CHANNELS: tl.constexpr,
    Y_CHANNELS: tl.constexpr,
) -> None:
    image = (tl.program_id(0) // blocks).to(tl.int64)
    entry = table + tl.program_id(0) % blocks * _TABLE_WIDTH
    columns = tl.load(entry + 2).to(tl.int32)
    cells = tl.load(entry + 1).to(tl.int32) * columns
    cell = tl.load(entry + 8).to(tl.int32) + tl.arange(0, BLOCK)
    source = heads + (tl.load(entry).to(tl.int64) + (image * cells + cell) * CHANNELS)
    logit = tl.load(source, cell < cells, -float("inf"))
    wanted = logit > lowest_logit
    if tl.max(wanted.to(tl.int32)) != 0:
        stride, centre = tl.load(entry + 3).to(tl.float32), tl.load(entry + 4).to(tl.float32)
        unit_side = tl.load(entry + 5).to(tl.float32)
        row, column = (cell // columns).to(tl.float32), (cell % columns).to(tl.float32)
        x = centre + (column + tl.load(source + 1, wanted, 0.0)) * stride
        y = centre + (row + tl.load(source + 2, wanted, 0.0)) * stride
        width = unit_side * _exp(tl.load(source + 3, wanted, 0.0))
        height = unit_side * _exp(tl.load(source + 4, wanted, 0.0))
        left, right = _extent(x, width, size[0])
        top, bottom = _extent(y, height, size[1])
        wanted &= (height >= tl.load(entry + 6)) & (height <= tl.load(entry + 7))
        wanted &= (right > left) & (bottom > top)
        score = tl.div_rn(1.0, 1 + _exp(-(gain * logit + shift)))

        taken = tl.atomic_add(counts + image, tl.sum(wanted.to(tl.int32)), sem="relaxed")
        slot = image * room + taken + tl.cumsum(wanted.to(tl.int32), 0) - 1
        order = 2**31 - 1 - tl.load(entry + 9).to(tl.int32) - tl.arange(0, BLOCK)
        tl.store(keys + slot, score.to(tl.int32, bitcast=True).to(tl.int64) << 32 | order, wanted)
        _store_fours(boxes, slot, (left, top, right, bottom), wanted)
        zeros = tl.zeros_like(row)
        _store_fours(places, slot, (row, zeros + stride, zeros + centre, score), wanted)

        channel = tl.arange(0, WIDTH)[None, :]
        present = wanted[:, None] & (channel > SCORE) & (channel < CHANNELS)
        raw = tl.load(source[:, None] + channel, present, 0.0)
        bit = tl.full((1, WIDTH), 1, tl.int64) << channel
        extra = tl.where((bit & X_CHANNELS) != 0, x[:, None] + raw * width[:, None], raw)
        extra = tl.where((bit & Y_CHANNELS) != 0, y[:, None] + raw * height[:, None], extra)
        tl.store(extras + (slot[:, None] * CHANNELS + channel), extra, present)


def bind_collect(
    found: Candidates,
    heads: Tensor,
    table: Tensor,
    *,
    size: tuple[int, int],
    lowest_logit: float,
    calibration: tuple[float, float],
    x_channels: Sequence[int],
    y_channels: Sequence[int],
) -> Callable[[], None]:
    """Return a launch that fills `found`, which must be empty, from the flat `heads`.

    Boxes are clipped to the width and height in `size`. `x_channels` and `y_channels` of a head are
    positions in its box.
    """
    images, room, channels = found.extras.shape
    launch = Launch(
        _collect_kernel,
        images * len(table),
        blocks=AnySize(len(table)),
        room=AnySize(room),
        size=(float(size[0]), float(size[1])),
        lowest_logit=float(np.float32(lowest_logit)),
        gain=float(calibration[0]),
        shift=float(calibration[1]),
        CHANNELS=channels,
        WIDTH=power_of_two(channels, 8, 64),
        X_CHANNELS=sum(1 << channel for channel in x_channels),
        Y_CHANNELS=sum(1 << channel for channel in y_channels),
        enable_fp_fusion=False,
    )
    return partial(launch, heads, table, *found)


@triton.jit
def _load_box(boxes: tl.tensor, index: tl.tensor) -> tl.tuple:
    first = boxes + index * 4
    return tl.load(first), tl.load(first + 1), tl.load(first + 2), tl.load(first + 3)


@triton.jit
def _lead(
    keys: tl.tensor,
    boxes: tl.tensor,
    leaders: tl.tensor,
    count: tl.tensor,
    threshold: tl.tensor,
    iou_threshold: tl.tensor,
    HELD: tl.constexpr,
) -> tl.tensor:
    """Keeps the best candidate left and strikes out those that it overlaps: no sort is needed."""
    slot = tl.arange(0, HELD)
    key = tl.load(keys + slot, slot < count, 0)
    key = tl.where((key >> 32).to(tl.int32).to(tl.float32, bitcast=True) > threshold, key, 0)
    box = load_boxes(boxes, tl.minimum(slot, count - 1))
    kept = 0
    best, leader = tl.max(key, 0, return_indices=True)
    while best != 0:
        tl.store(leaders + kept, leader)
        kept += 1
        struck = (slot == leader) | (overlap(_load_box(boxes, leader), box) > iou_threshold)
        key = tl.where(struck, 0, key)
        best, leader = tl.max(key, 0, return_indices=True)
    return kept


@triton.jit
def _lead_kernel(
    counts: tl.tensor,
    keys: tl.tensor,
    boxes: tl.tensor,
    leaders: tl.tensor,
    leader_counts: tl.tensor,
    tallies: tl.tensor,
    room: tl.tensor,
    leader_room: tl.tensor,
    threshold: tl.tensor,
    iou_threshold: tl.tensor,
    HELD: tl.constexpr,
) -> None:
    image = tl.program_id(0).to(tl.int64)
    count, kept = tl.load(counts + image), 0
    if (count > 0) & (count <= HELD):
        own = keys + image * room, boxes + image * room * 4, leaders + image * leader_room
        kept = _lead(own[0], own[1], own[2], count, threshold, iou_threshold, HELD)
    tl.store(leader_counts + image, kept)
    tl.store(tallies + image, tl.where(count <= HELD, kept, -1))


class Leaders(NamedTuple):
    """The candidates that NMS keeps, best first, by their places in the lists."""

    slots: Tensor  # int64 [B,room]
    counts: Tensor  # int64 [B]


def bind_lead(
    leaders: Leaders, tallies: Tensor, found: Candidates, threshold: float, iou_threshold: float
) -> Callable[[], None]:
    """Return a launch that fills `leaders`, and copies their counts to `tallies`.

    An image with over `MOST_CANDIDATES` gets no leaders, and a tally of -1.
    """
    images, room = found.keys.shape
    launch = Launch(
        _lead_kernel,
        images,
        room=AnySize(room),
        leader_room=AnySize(leaders.slots.shape[1]),
        threshold=_rounded_down(threshold),
        iou_threshold=_rounded_down(iou_threshold),
        HELD=MOST_CANDIDATES,
        num_warps=8,
        enable_fp_fusion=False,
    )
    return partial(launch, found.counts, found.keys, found.boxes, *leaders, tallies)


def crowded_leaders(found: Candidates, threshold: float, iou_threshold: float) -> Leaders:
    """As `bind_lead` for any number of candidates, by the general NMS. It allocates and waits."""
    size = int(found.counts.max())
    listed = torch.arange(size, device=found.keys.device) < found.counts[:, None]
    keys, order = found.keys[:, :size].where(listed, 0).sort(descending=True)
    boxes = found.boxes.take_along_dim(order.where(listed, 0)[..., None], 1)
    boxes = boxes.where(listed[..., None], 0)
    scores = (keys >> 32).int().view(torch.float32)
    kept, counts = nms.padded_nms(
        boxes, scores, None, iou_threshold, _rounded_down(threshold), max_output=size
    )
    return Leaders(order.gather(1, kept.clamp(min=0)), counts)


def _rounded_down(value: float) -> float:
    """Comparing a float32 with this equals comparing it with `value` in float64."""
    nearest = np.float32(value)
    return float(np.nextafter(nearest, np.float32(0)) if float(nearest) > value else nearest)


@triton.jit
def _row_after(y: tl.tensor, stride: tl.tensor, centre: tl.tensor) -> tl.tensor:
    return (tl.div_rn(y - centre, stride) + 1).to(tl.int32)


@triton.jit
def _vote_kernel(
    counts: tl.tensor,
    boxes: tl.tensor,
    places: tl.tensor,
    extras: tl.tensor,
    leaders: tl.tensor,
    leader_counts: tl.tensor,
    faces: tl.tensor,
    shares: tl.tensor,
    room: tl.tensor,
    leader_room: tl.tensor,
    voting_iou: tl.tensor,
    voter_share: tl.tensor,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """`shares` programs take an image's leaders in turn. Faces follow one another without gaps."""
    image = (tl.program_id(0) // shares).to(tl.int64)
    face = tl.program_id(0) % shares
    kept, count = tl.load(leader_counts + image), tl.load(counts + image)
    if face < kept:
        earlier, start = tl.zeros((BLOCK,), tl.int64), 0
        while start < image:
            other = start + tl.arange(0, BLOCK)
            earlier += tl.load(leader_counts + other, other < image, 0)
            start += BLOCK
        faces += tl.sum(earlier) * CHANNELS
        boxes, places = boxes + image * room * 4, places + image * room * 4
        extras += image * room * CHANNELS
        channel = tl.arange(0, WIDTH)
        while face < kept:
            leader = tl.load(leaders + image * leader_room + face)
            own, own_score = _load_box(boxes, leader), tl.load(places + leader * 4 + 3)
            # In float64, the order of the list does not show in the result.
            sums, start = tl.zeros((WIDTH,), tl.float64), 0
            while start < count:
                listed = start + tl.arange(0, BLOCK)
                slot = tl.minimum(listed, count - 1).to(tl.int64)
                row, stride, centre, score = load_boxes(places, slot)
                votes = overlap(own, load_boxes(boxes, slot)) > voting_iou
                votes &= (score > voter_share * own_score) & (listed < count)
                votes &= row >= _row_after(own[1], stride, centre) - 1
                votes &= row <= _row_after(own[3], stride, centre)
                votes |= listed == leader
                if tl.max(votes.to(tl.int32)) != 0:
                    voter, wanted = slot[:, None], votes[:, None]
                    box = tl.load(boxes + voter * 4 + channel, wanted & (channel < SCORE), 0.0)
                    wanted &= (channel > SCORE) & (channel < CHANNELS)
                    extra = tl.load(extras + voter * CHANNELS + channel, wanted, 0.0)
                    values = tl.where(channel == SCORE, 1.0, box + extra).to(tl.float64)
                    sums += tl.sum(values * tl.where(votes, score, 0.0).to(tl.float64)[:, None], 0)
                start += BLOCK
            mean = (sums / tl.sum(tl.where(channel == SCORE, sums, 0.0))).to(tl.float32)
            result = tl.where(channel == SCORE, own_score, mean)
            tl.store(faces + face.to(tl.int64) * CHANNELS + channel, result, channel < CHANNELS)
            face += shares


def bind_vote(
    faces: Tensor, found: Candidates, leaders: Leaders, voting_iou: float, voter_share: float
) -> Callable[[], None]:
    """Return a launch that writes the faces of one image after another to `faces` [?,channels]."""
    images, room, channels = found.extras.shape
    leader_room = leaders.slots.shape[1]
    shares = min(leader_room, max(_VOTING_PROGRAMS // images, 4))
    launch = Launch(
        _vote_kernel,
        images * shares,
        shares=AnySize(shares),
        room=AnySize(room),
        leader_room=AnySize(leader_room),
        voting_iou=voting_iou,
        voter_share=voter_share,
        CHANNELS=channels,
        WIDTH=power_of_two(channels, 8, 64),
        enable_fp_fusion=False,
    )
    return partial(launch, found.counts, found.boxes, found.places, found.extras, *leaders, faces)
