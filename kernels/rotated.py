"""The arithmetic of `csrc/boxes/rotated.h`, for Triton, and the overlap of rotated boxes.

`prepare` turns each box into eight float64 fields, which a kernel loads as a tuple:
x, y, half the width, half the height, cos, sin, the area, and a bound on its reach from the centre.
"""

import functools
import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.boxes import divide, smaller_area
from facedet_fast.kernels.launch import Launch, divide_up

FIELDS = tl.constexpr(8)
RADIANS_PER_DEGREE = tl.constexpr(math.pi / 180)
ROUNDER = tl.constexpr(1.5 * 2**52)  # adding it leaves the nearest integer in the lowest bits
NOISE = tl.constexpr(1e-12)  # for boxes that are apart, the terms cancel but for their rounding

# A small tile is more often skipped whole, and a pair needs many registers.
TILE_ROWS, TILE_COLUMNS, BLOCK = 8, 32, 128


@triton.jit
def _double(value: tl.constexpr) -> tl.tensor:
    return tl.full((), value, tl.float64)


@triton.jit
def _turn(degrees: tl.tensor) -> tl.tuple:
    """The cosine and the sine. Whole quarter turns are taken out in degrees, so they are exact."""
    quarters = degrees / 90 + _double(ROUNDER)
    angle = _clamp(degrees - 90 * (quarters - _double(ROUNDER)), 90.0) * _double(RADIANS_PER_DEGREE)
    square = angle * angle
    cos = tl.full(angle.shape, 1, tl.float64)
    sin = cos
    for power in tl.static_range(16, 0, -2):
        cos = 1 - square * _double(1 / (power * (power - 1))) * cos
        sin = 1 - square * _double(1 / (power * (power + 1))) * sin
    sin *= angle
    bits = quarters.to(tl.int64, bitcast=True)
    odd, sign = (bits & 1) != 0, tl.where((bits & 2) != 0, -1.0, 1.0)
    return sign * tl.where(odd, -sin, cos), sign * tl.where(odd, cos, sin)


@triton.jit
def _clamp(value: tl.tensor, limit: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, -limit), limit)


@triton.jit(do_not_specialize=("size",))
def _prepare_kernel(out: tl.tensor, boxes: tl.tensor, size: tl.int64, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    box = boxes + tl.minimum(index, size - 1) * 5
    x, y, degrees = tl.load(box), tl.load(box + 1), tl.load(box + 4)
    width, height = tl.load(box + 2), tl.load(box + 3)
    area = width * height
    zero_or_nan = x * 0 + y * 0 + area * 0 + degrees * 0
    solid = tl.minimum(width, area) + zero_or_nan > 0
    cos, sin = _turn(tl.where(solid, degrees, 0.0))
    # A box that is not finite reaches every other, so that its results are NaN.
    reach = tl.where(zero_or_nan == 0, (width + height) * 0.5, float("inf"))
    fields = (
        tl.where(solid, x, 0.0),
        tl.where(solid, y, 0.0),
        tl.where(solid, width * 0.5, 0.0),
        tl.where(solid, height * 0.5, 0.0),
        cos,
        sin,
        tl.where(solid, area, zero_or_nan),
        reach,
    )
    for field in tl.static_range(FIELDS):
        tl.store(out + index * FIELDS + field, fields[field], index < size)


@triton.jit
def load_rotated(prepared: tl.tensor, index: tl.tensor) -> tl.tuple:
    box = prepared + index.to(tl.int64) * FIELDS
    return (
        tl.load(box),
        tl.load(box + 1),
        tl.load(box + 2),
        tl.load(box + 3),
        tl.load(box + 4),
        tl.load(box + 5),
        tl.load(box + 6),
        tl.load(box + 7),
    )


@triton.jit
def _choose(first: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return (
        tl.where(first, a[0], b[0]),
        tl.where(first, a[1], b[1]),
        tl.where(first, a[2], b[2]),
        tl.where(first, a[3], b[3]),
        tl.where(first, a[4], b[4]),
        tl.where(first, a[5], b[5]),
        tl.where(first, a[6], b[6]),
    )


@triton.jit
def _ratio(numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    return divide(numerator, tl.where(denominator == 0, 1.0, denominator))


@triton.jit
def _edge_integral(start: tl.tuple, end: tl.tuple, limit: tl.tuple) -> tl.tensor:
    """Twice the integral of x dy along an edge, once it is clamped to within `limit`."""
    y0, y1 = _clamp(start[1], limit[1]), _clamp(end[1], limit[1])
    slope = _ratio(end[0] - start[0], end[1] - start[1])
    x0, x1 = start[0] + (y0 - start[1]) * slope, end[0] + (y1 - end[1]) * slope
    clamped0, clamped1 = _clamp(x0, limit[0]), _clamp(x1, limit[0])
    share_inside = _ratio(clamped1 - clamped0, x1 - x0)
    return (y1 - y0) * ((clamped0 + clamped1) + share_inside * ((x0 - clamped0) + (x1 - clamped1)))


@triton.jit
def _shared_area(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    a_is_smaller = a[6] <= b[6]
    frame_x, frame_y, limit_x, limit_y, frame_cos, frame_sin, area = _choose(a_is_smaller, a, b)
    x, y, half_width, half_height, cos, sin, _ = _choose(a_is_smaller, b, a)
    x, y = x - frame_x, y - frame_y
    x, y = x * frame_cos - y * frame_sin, x * frame_sin + y * frame_cos
    cos, sin = cos * frame_cos + sin * frame_sin, sin * frame_cos - cos * frame_sin
    cos = tl.where(sin == 0, tl.where(cos > 0, 1.0, -1.0), cos)
    sin = tl.where(cos == 0, tl.where(sin > 0, 1.0, -1.0), sin)

    left_x, left_y = x - half_width * cos, y + half_width * sin
    right_x, right_y = x + half_width * cos, y - half_width * sin
    down_x, down_y = half_height * sin, half_height * cos
    corners = (
        (left_x - down_x, left_y - down_y),
        (right_x - down_x, right_y - down_y),
        (right_x + down_x, right_y + down_y),
        (left_x + down_x, left_y + down_y),
    )
    twice = tl.zeros_like(x)
    for edge in tl.static_range(4):
        twice += _edge_integral(corners[edge], corners[(edge + 1) % 4], (limit_x, limit_y))
    shared = twice * 0.5
    return tl.where(shared > _double(NOISE) * area, tl.minimum(shared, area), 0.0)


@triton.jit
def rotated_overlap(a: tl.tuple, b: tl.tuple, METRIC: tl.constexpr) -> tl.tensor:
    """Of boxes that broadcast. It skips the arithmetic when no pair is near."""
    distance = tl.maximum(tl.abs(a[0] - b[0]), tl.abs(a[1] - b[1]))
    result = tl.zeros_like(distance)
    if tl.max((distance <= a[7] + b[7]).to(tl.int32)) != 0:
        shared = _shared_area(a, b)
        whole = smaller_area(a[6], b[6]) if METRIC == "ios" else (a[6] + b[6]) - shared
        result = divide(shared, whole)
    return result


@triton.jit(do_not_specialize=("rows", "columns"))
def _pairwise_kernel(
    out: tl.tensor,
    boxes1: tl.tensor,
    boxes2: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    METRIC: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    wide, high = tl.cdiv(columns, COLUMNS), tl.cdiv(rows, ROWS)
    program = tl.program_id(0)
    image = (program // wide // high).to(tl.int64)
    row = program // wide % high * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % wide * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    a = load_rotated(boxes1, image * rows + tl.minimum(row, rows - 1))
    b = load_rotated(boxes2, image * columns + tl.minimum(column, columns - 1))
    target = out + ((image * rows + row) * columns + column)
    tl.store(target, rotated_overlap(a, b, METRIC), (row < rows) & (column < columns))


@triton.jit(do_not_specialize=("size",))
def _aligned_kernel(
    out: tl.tensor,
    boxes1: tl.tensor,
    boxes2: tl.tensor,
    size: tl.tensor,
    METRIC: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    present = tl.minimum(index, size - 1)
    overlaps = rotated_overlap(load_rotated(boxes1, present), load_rotated(boxes2, present), METRIC)
    tl.store(out + index, overlaps, index < size)


_prepare = Launch(_prepare_kernel, BLOCK=BLOCK, enable_fp_fusion=False)


@functools.lru_cache(maxsize=256)
def _plan(shape: tuple[int, ...], metric: str) -> Launch:
    common = {"METRIC": metric, "enable_fp_fusion": False}
    if len(shape) == 2:
        size = math.prod(shape)
        return Launch(_aligned_kernel, divide_up(size, BLOCK), size=size, BLOCK=BLOCK, **common)
    images, rows, columns = shape
    programs = images * divide_up(rows, TILE_ROWS) * divide_up(columns, TILE_COLUMNS)
    tile = {"ROWS": TILE_ROWS, "COLUMNS": TILE_COLUMNS}
    return Launch(_pairwise_kernel, programs, rows=rows, columns=columns, **tile, **common)


def prepare(boxes: Tensor) -> Tensor:
    """float64 "cxcywhr" [B,N,5] -> [B,N,8], as `load_rotated` reads them."""
    images, size, _ = boxes.shape
    prepared = boxes.new_empty((images, size, FIELDS.value), dtype=torch.float64)
    total = images * size
    _prepare(prepared, boxes.contiguous(), programs=divide_up(total, BLOCK), sizes=(total,))
    return prepared


def rotated_box_iou(out: Tensor, boxes1: Tensor, boxes2: Tensor, metric: str) -> None:
    """float64 [B,N,5], [B,M,5] -> `out` [B,N,M], or [B,N] for aligned pairs."""
    _plan(out.shape, metric)(out, prepare(boxes1), prepare(boxes2))
