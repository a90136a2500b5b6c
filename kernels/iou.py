"""IoU and its generalized, distance and complete forms, and matching by IoU, in Triton."""

import functools
import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.boxes import (
    across,
    divide,
    down,
    intersection_and_union,
    load_boxes,
    overlap,
    overlap_of_smaller,
)
from facedet_fast.kernels.launch import Launch, divide_up, float_bits, float_from_bits

HALF_PI = tl.constexpr(math.pi / 2)

# Rows, columns and steps down. A thread has few pairs at a time, so that many warps stay resident.
WIDE_TILE, SQUARE_TILE, NARROW_TILE = (2, 512, 16), (8, 128, 2), (64, 16, 1)
ALIGNED_BLOCK = 256
MATCH_CANDIDATES, MATCH_TRUTH = 128, 8


@triton.jit
def _arctangent(x: tl.tensor) -> tl.tensor:
    """In float64. The interpreter cannot run libdevice's."""
    steep = tl.abs(x) > 1
    t = tl.where(steep, 1 / tl.abs(x), tl.abs(x))
    # Halving the angle twice leaves t < 0.2, where eleven terms of the series reach 2^-53.
    t = t / (1 + tl.sqrt(1 + t * t))
    t = t / (1 + tl.sqrt(1 + t * t))
    series = tl.zeros_like(t)
    for term in tl.static_range(11):
        series = tl.full((), 1 / (21 - 2 * term), tl.float64) - t * t * series
    angle = 4 * t * series
    angle = tl.where(steep, tl.full((), HALF_PI, tl.float64) - angle, angle)
    return tl.where(x < 0, -angle, angle)


@triton.jit
def _aspect_angle(box: tl.tuple) -> tl.tensor:
    width = box[2] - box[0]
    return _arctangent(divide(width, box[3] - box[1]).to(tl.float64)).to(width.dtype)


@triton.jit
def _measure(a: tl.tuple, b: tl.tuple, eps_bits: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    shared, union = intersection_and_union(a, b)
    iou = divide(shared, union)
    result = iou
    if KIND == "ios":
        result = overlap_of_smaller(a, b)
    elif KIND != "iou":
        width = tl.maximum(tl.maximum(a[2], b[2]) - tl.minimum(a[0], b[0]), 0.0)
        height = tl.maximum(tl.maximum(a[3], b[3]) - tl.minimum(a[1], b[1]), 0.0)
        if KIND == "generalized":
            enclosing = width * height
            result -= divide(enclosing - union, tl.where(enclosing == 0, 1.0, enclosing))
        else:
            eps = float_from_bits(eps_bits, iou.dtype)
            dx = (a[0] + a[2]) * 0.5 - (b[0] + b[2]) * 0.5
            dy = (a[1] + a[3]) * 0.5 - (b[1] + b[3]) * 0.5
            result -= divide(dx * dx + dy * dy, width * width + height * height + eps)
            if KIND == "complete":
                turn = _aspect_angle(a) - _aspect_angle(b)
                mismatch = tl.full((), 1 / (HALF_PI * HALF_PI), iou.dtype) * (turn * turn)
                result -= divide(mismatch, 1 - iou + mismatch + eps) * mismatch
    return result


@triton.jit(do_not_specialize=("rows", "eps_bits"))
def _pairwise_kernel(
    out: tl.tensor,
    boxes1: tl.tensor,
    boxes2: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    stride1: tl.tensor,
    stride2: tl.tensor,
    eps_bits: tl.tensor,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """A program keeps its columns' boxes in registers, and walks down a band of rows."""
    wide, high = tl.cdiv(columns, COLUMNS), tl.cdiv(rows, ROWS * STEPS)
    program = tl.program_id(0)
    image = (program // wide // high).to(tl.int64)
    column = program % wide * COLUMNS + tl.arange(0, COLUMNS)
    b = across(load_boxes(boxes2 + image * stride2, tl.minimum(column, columns - 1)))
    first = program // wide % high * (ROWS * STEPS)
    end = tl.minimum(first + ROWS * STEPS, rows)
    while first < end:
        row = first + tl.arange(0, ROWS)
        a = down(load_boxes(boxes1 + image * stride1, tl.minimum(row, rows - 1)))
        target = out + ((image * rows + row[:, None]) * columns + column[None, :])
        present = (row[:, None] < rows) & (column[None, :] < columns)
        tl.store(target, _measure(a, b, eps_bits, KIND), present)
        first += ROWS


@triton.jit(do_not_specialize=("size", "eps_bits"))
def _aligned_kernel(
    out: tl.tensor,
    boxes1: tl.tensor,
    boxes2: tl.tensor,
    size: tl.tensor,
    stride1: tl.tensor,
    stride2: tl.tensor,
    eps_bits: tl.tensor,
    KIND: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    blocks = tl.cdiv(size, BLOCK)
    index = (tl.program_id(0) % blocks).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    image = (tl.program_id(0) // blocks).to(tl.int64)
    a = load_boxes(boxes1 + image * stride1, tl.minimum(index, size - 1))
    b = load_boxes(boxes2 + image * stride2, tl.minimum(index, size - 1))
    tl.store(out + image * size + index, _measure(a, b, eps_bits, KIND), index < size)


@triton.jit(do_not_specialize=("size", "truth_size"))
def _match_kernel(
    candidates: tl.tensor,
    truth: tl.tensor,
    best_index: tl.tensor,
    best_iou: tl.tensor,
    size: tl.tensor,
    truth_size: tl.tensor,
    CANDIDATES: tl.constexpr,
    TRUTH: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * CANDIDATES + tl.arange(0, CANDIDATES)
    box = across(load_boxes(candidates, tl.minimum(index, size - 1)))
    best = tl.zeros((TRUTH, CANDIDATES), best_iou.dtype.element_ty)
    chosen = tl.zeros((TRUTH, CANDIDATES), tl.int32)
    start = 0
    while start < truth_size:
        other = tl.minimum(start + tl.arange(0, TRUTH), truth_size - 1)
        iou = overlap(down(load_boxes(truth, other)), box)
        chosen = tl.where(iou > best, other[:, None], chosen)
        best = tl.where(iou > best, iou, best)
        start += TRUTH
    top = tl.max(best, 0)
    first = tl.min(tl.where(best == top[None, :], chosen, truth_size), 0)
    tl.store(best_index + index, first, index < size)
    tl.store(best_iou + index, top, index < size)


@functools.lru_cache(maxsize=256)
def _plan(shape: tuple[int, ...], stride1: int, stride2: int, kind: str, eps: float) -> Launch:
    common = {
        "stride1": stride1,
        "stride2": stride2,
        "eps_bits": float_bits(eps),
        "KIND": kind,
        "enable_fp_fusion": False,
    }
    if len(shape) == 2:
        images, size = shape
        programs = images * divide_up(size, ALIGNED_BLOCK)
        return Launch(_aligned_kernel, programs, size=size, BLOCK=ALIGNED_BLOCK, **common)
    images, rows, columns = shape
    high, wide, steps = (
        WIDE_TILE if columns > 1024 else SQUARE_TILE if columns > 32 else NARROW_TILE
    )
    programs = images * divide_up(rows, high * steps) * divide_up(columns, wide)
    return Launch(
        _pairwise_kernel,
        programs,
        rows=rows,
        columns=columns,
        ROWS=high,
        COLUMNS=wide,
        STEPS=steps,
        **common,
    )


def box_iou(
    out: Tensor, boxes1: Tensor, boxes2: Tensor, kind: str, aligned: bool, eps: float
) -> None:
    """[B,N,4], [B,M,4] -> `out` [B,N,M], or [B,N] when aligned. Batch strides may be 0."""
    shape = boxes1.shape[:2] if aligned else (*boxes1.shape[:2], boxes2.shape[1])
    _plan(shape, boxes1.stride(0), boxes2.stride(0), kind, eps)(out, boxes1, boxes2)


def match_boxes(candidates: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Each candidate's best true box and its IoU. Ties go to the lowest index; NaN counts as 0."""
    size = len(candidates)
    index = candidates.new_empty(size, dtype=torch.int64)
    iou = candidates.new_empty(size)
    Launch(
        _match_kernel,
        divide_up(size, MATCH_CANDIDATES),
        size=size,
        truth_size=len(truth),
        CANDIDATES=MATCH_CANDIDATES,
        TRUTH=MATCH_TRUTH,
        enable_fp_fusion=False,
    )(candidates.contiguous(), truth.contiguous(), index, iou)
    return index, iou
