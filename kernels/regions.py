"""Resizes rectangles of a batch's images to squares, as `csrc/graph/regions.cpp` does it."""

from collections.abc import Callable

import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import AnySize, Launch, divide_up
from facedet_fast.kernels.pixels import COLOURS, Pixels

BLOCK = tl.constexpr(128)
GREY = tl.constexpr(128)
_TABLE_WIDTH = tl.constexpr(5)


@triton.jit
def _tap_pair(nth: tl.tensor, start: tl.tensor, end: tl.tensor, SIDE: tl.constexpr) -> tl.tuple:
    """The two source pixels of each of `nth`, and the second one's weight out of 256."""
    gap = tl.maximum((end - start + SIDE) // (2 * SIDE), 1)
    spread = 128 * (gap - 1)
    position = (2 * nth + 1).to(tl.int64) * (end - start) * 128 // SIDE + 128 - spread
    first = start - 1 + (position >> 8)
    return first, first + gap, ((position & 255).to(tl.int32) + spread) // gap


@triton.jit
def _blend(a: tl.tensor, b: tl.tensor, weight: tl.tensor) -> tl.tensor:
    return (a * (256 - weight) + b * weight + 128) >> 8


@triton.jit
def _byte(
    plane: tl.tensor, strides: tl.tuple, size: tl.tuple, row: tl.tensor, column: tl.tensor
) -> tl.tensor:
    inside = (row >= 0) & (row < size[0]) & (column >= 0) & (column < size[1])
    return tl.load(plane + (row * strides[2] + column * strides[3]), inside, GREY).to(tl.int32)


@triton.jit
def _cut_kernel(
    out: tl.tensor,
    input: tl.tensor,
    table: tl.tensor,
    red: tl.tensor,
    strides: tl.tuple,
    size: tl.tuple,
    SIDE: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    crop = (tl.program_id(0) // BLOCKS).to(tl.int64)
    pixel = tl.program_id(0) % BLOCKS * BLOCK + tl.arange(0, BLOCK)
    entry = table + crop * _TABLE_WIDTH
    left, right, across = _tap_pair(pixel % SIDE, tl.load(entry), tl.load(entry + 2), SIDE)
    top, bottom, down = _tap_pair(pixel // SIDE, tl.load(entry + 1), tl.load(entry + 3), SIDE)
    plane = input + red + tl.load(entry + 4).to(tl.int64) * strides[0]
    for colour in tl.static_range(COLOURS):
        before = _blend(
            _byte(plane, strides, size, top, left), _byte(plane, strides, size, bottom, left), down
        )
        after = _blend(
            _byte(plane, strides, size, top, right),
            _byte(plane, strides, size, bottom, right),
            down,
        )
        target = out + (crop * COLOURS + colour) * (SIDE * SIDE) + pixel
        tl.store(target, _blend(before, after, across), pixel < SIDE * SIDE)
        plane += strides[1]


def bind_cut(pixels: Pixels, side: int) -> Callable[[Tensor, Tensor], None]:
    """Return a launch that takes contiguous RGB `out` [K or more,3,side,side], and a table.

    The table is int32 [K,5]: each region's xyxy, and the number of its image in `pixels`.
    """
    blocks = divide_up(side * side, BLOCK.value)
    size = tuple(map(AnySize, pixels.tensor.shape[2:]))
    launch = Launch(_cut_kernel, **pixels.arguments(), size=size, SIDE=side, BLOCKS=blocks)
    return lambda out, table: launch(out, pixels.tensor, table, programs=len(table) * blocks)
