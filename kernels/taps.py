"""Which input element each tap of a sliding window reads, for every windowed kernel.

Kernels work on tiles of channels by pixels. Pixels come last because Triton spreads threads along
the last axis unless it can prove that another is contiguous, and that suits both memory formats.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.language.target_info import cuda_capability_geq

from facedet_fast.kernels.launch import INTERPRETED, AnySize, divide_up

# (stride, origin, dilation, table). Tap k of output o reads origin + o*stride + k*dilation, or
# table[k, o] where there is a table. An index outside the input is padding.
Axis = tuple[int, int, int, Tensor | None]
Steps = tuple[int, int, int]

# Of an integer argument, Triton notices only whether it is a multiple of this.
ALIGNMENT = 16

_HAS_TF32 = tl.constexpr(not INTERPRETED)

# Channels by pixels, for kernels that do not use the tensor cores.
SQUARE_TILE, PLANAR_TILE = (32, 32), (4, 256)


class Layout(NamedTuple):
    """What a launch depends on in a tensor. Hashable, so that launches can be cached."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tensor.shape, tensor.stride())

    @property
    def kernel_strides(self) -> tuple[int, ...]:
        """The stride of a length-1 axis is arbitrary, and could hide an alignment from Triton."""
        return tuple(stride * (size > 1) for size, stride in zip(*self, strict=True))

    @property
    def channels_inner(self) -> bool:
        return self.kernel_strides[1] == 1

    def run(self, axis: int) -> int:
        """How many elements along `axis` are always adjacent and aligned, up to ALIGNMENT."""
        strides = list(self.kernel_strides)
        adjacent = strides.pop(axis) == 1
        return math.gcd(ALIGNMENT, self.shape[axis], *strides) if adjacent else 1

    @property
    def channel_run(self) -> int:
        return self.run(1)

    @property
    def image_strides(self) -> tuple[int, ...]:
        """`kernel_strides` of [B,C,H,W]. Where pixels break ALIGNMENT, see `aligned`."""
        images, channel, row, column = strides = self.kernel_strides
        if self.channels_inner and self.shape[1] % ALIGNMENT:
            return AnySize(images), channel, AnySize(row), AnySize(column)
        return strides

    def as_one_row(self) -> "Layout | None":
        """[B,C,H,W] as [B,C,1,H*W], if rows follow one another without a gap.

        A whole plane is far more often a multiple of a vector than one row is.
        """
        (images, channels, height, width), strides = self
        if height > 1 and strides[2] != width * strides[3]:
            return None
        return Layout((images, channels, 1, height * width), strides)

    @property
    def reach(self) -> int:
        """Bounds both the offsets into the tensor and the count of its elements."""
        last = sum((size - 1) * stride for size, stride in zip(*self, strict=True))
        return max(last, math.prod(self.shape))


def index_type(*layouts: Layout) -> Any:
    """32-bit offsets where they are enough, with room for a last tile's overhang."""
    return tl.int32 if max(layout.reach for layout in layouts) < 2**31 - 2**24 else tl.int64


def size_type(*layouts: Layout) -> type[int]:
    """Where vectors run along channels, one compiled kernel serves images of every size."""
    return AnySize if all(layout.channels_inner for layout in layouts) else int


def window_arguments(
    source: Layout, target: Layout, rows: Steps, cols: Steps, size: type[int] = int
) -> dict[str, Any]:
    """The kernel arguments for windows over `source` that have `target`'s last two sizes."""
    return {
        "pixels": size(target.shape[0] * target.shape[-2] * target.shape[-1]),
        "rows": (*rows, size(source.shape[2]), size(target.shape[-2])),
        "cols": (*cols, size(source.shape[3]), size(target.shape[-1])),
    }


def direct_tile(layout: Layout, pixels: int) -> tuple[int, int]:
    planar = not layout.channels_inner and 2 * pixels > PLANAR_TILE[1]
    return PLANAR_TILE if planar else SQUARE_TILE


def direct_tiling(channels: int, pixels: int, layout: Layout) -> dict[str, Any]:
    """The `Launch` arguments of a kernel that uses `tile_of_program`."""
    down, across = direct_tile(layout, pixels)
    programs = divide_up(channels, down) * divide_up(pixels, across)
    return {"programs": programs, "BLOCK_CHANNELS": down, "BLOCK_PIXELS": across}


@triton.jit
def span_of_program(
    program: tl.tensor,
    channels: tl.tensor,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> tl.tuple:
    """Channels [C] and pixels [P]. Neighbouring programs share pixels, and so cached input."""
    blocks = (channels + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    channel = (program % blocks).to(INDEX) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    return channel, (program // blocks).to(INDEX) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)


@triton.jit
def tile_of_program(
    program: tl.tensor,
    channels: tl.tensor,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> tl.tuple:
    """`span_of_program` as [C,1] and [1,P]."""
    channel, pixel = span_of_program(program, channels, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX)
    return channel[:, None], pixel[None, :]


@triton.jit
def locate(pixel: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """(image, row, column) of a pixel counted across the batch."""
    line = pixel // width
    return line // height, line % height, pixel % width


@triton.jit
def aligned(strides: tl.tuple, RUN: tl.constexpr) -> tl.tuple:
    """The same strides, in a form from which Triton can tell their `Layout.channel_run`."""
    if RUN > 1:
        images, row, column = strides[0] // RUN, strides[2] // RUN, strides[3] // RUN
        known = images * RUN, strides[1], row * RUN, column * RUN
    else:
        known = strides
    return known


@triton.jit
def element(tensor: tl.tensor, strides: tl.tuple, channel: tl.tensor, place: tl.tuple) -> tl.tensor:
    offset = place[0] * strides[0] + place[1] * strides[2] + place[2] * strides[3]
    return tensor + (offset + channel * strides[1])


@triton.jit
def _source(
    axis: tl.tuple, table: tl.tensor, position: tl.tensor, tap: tl.tensor, wanted: tl.tensor
) -> tl.tuple:
    if table is None:
        index = axis[1] + position * axis[0] + tap * axis[2]
    else:
        index = tl.load(table + (tap * axis[4] + position), wanted, -1).to(position.dtype)
    # As unsigned, a negative index is too large: one comparison serves for both ends.
    unsigned: tl.constexpr = tl.uint32 if index.dtype == tl.int32 else tl.uint64
    return index, index.to(unsigned) < tl.cast(axis[3], unsigned)


@triton.jit
def tap_source(
    place: tl.tuple,
    tap_row: tl.tensor,
    tap_col: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    row_table: tl.tensor,
    col_table: tl.tensor,
    wanted: tl.tensor,
) -> tl.tuple:
    """The input place that a tap of the window at `place` reads, and whether it is not padding."""
    row, row_inside = _source(rows, row_table, place[1], tap_row, wanted)
    col, col_inside = _source(cols, col_table, place[2], tap_col, wanted)
    return (place[0], row, col), row_inside & col_inside & wanted


@triton.jit
def split_depth(
    depth: tl.tensor,
    CHANNELS: tl.constexpr,
    KH: tl.constexpr,
    KW: tl.constexpr,
    CHANNELS_INNER: tl.constexpr,
) -> tl.tuple:
    """(channel, tap row, tap column) of a row of the column matrix."""
    if CHANNELS_INNER:
        channel, tap = depth % CHANNELS, depth // CHANNELS
    else:
        channel, tap = depth // (KH * KW), depth % (KH * KW)
    return channel, tap // KW, tap % KW


@triton.jit
def nearest_tf32(x: tl.tensor, WANTED: tl.constexpr) -> tl.tensor:
    """Tensor cores truncate float32 to TF32, which would shrink every sum. This rounds it."""
    if WANTED and x.dtype == tl.float32 and _HAS_TF32:
        # Hopper's form is one machine instruction. The older one is three, even there.
        HOPPER: tl.constexpr = cuda_capability_geq(9, 0)
        CODE: tl.constexpr = "cvt.rn.tf32.f32 $0, $1;" if HOPPER else "cvt.rna.tf32.f32 $0, $1;"
        x = tl.inline_asm_elementwise(CODE, "=r,r", [x], tl.float32, True, 1)
    return x


@triton.jit
def accumulator(ROWS: tl.constexpr, COLUMNS: tl.constexpr, tensor: tl.tensor) -> tl.tensor:
    """Zeros in the precision in which `tensor`'s values are summed."""
    dtype: tl.constexpr = tl.float64 if tensor.dtype.element_ty == tl.float64 else tl.float32
    return tl.zeros((ROWS, COLUMNS), dtype)
