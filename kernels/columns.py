"""im2col and its transpose col2im, in Triton."""

import functools

import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import Launch
from facedet_fast.kernels.taps import (
    Axis,
    Layout,
    Steps,
    accumulator,
    direct_tiling,
    element,
    index_type,
    locate,
    split_depth,
    tap_source,
    tile_of_program,
    window_arguments,
)


@triton.jit
def _column_element(
    columns: tl.tensor,
    depths: tl.tensor,
    depth: tl.tensor,
    place: tl.tuple,
    rows: tl.tuple,
    cols: tl.tuple,
) -> tl.tensor:
    return columns + (((place[0] * depths + depth) * rows[4] + place[1]) * cols[4] + place[2])


@triton.jit
def _im2col_kernel(
    columns: tl.tensor,
    image: tl.tensor,
    row_table: tl.tensor,
    col_table: tl.tensor,
    image_strides: tl.tuple,
    channels: tl.tensor,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    KH: tl.constexpr,
    KW: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    depths = channels * (KH * KW)
    depth, pixel = tile_of_program(tl.program_id(0), depths, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX)
    present = (depth < depths) & (pixel < pixels)
    place = locate(pixel, rows[4], cols[4])
    channel, tap_row, tap_col = split_depth(depth, None, KH, KW, False)
    source, inside = tap_source(place, tap_row, tap_col, rows, cols, row_table, col_table, present)
    values = tl.load(element(image, image_strides, channel, source), inside, 0.0)
    tl.store(_column_element(columns, depths, depth, place, rows, cols), values, present)


@triton.jit
def _reader(axis: tl.tuple, index: tl.tensor, tap: tl.tensor) -> tl.tuple:
    """The window whose `tap` reads `index`, and whether there is one."""
    distance = index - axis[1] - tap * axis[2]
    position = distance // axis[0]
    return position, (distance >= 0) & (position * axis[0] == distance) & (position < axis[4])


@triton.jit
def _col2im_kernel(
    image: tl.tensor,
    columns: tl.tensor,
    image_strides: tl.tuple,
    channels: tl.tensor,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    KH: tl.constexpr,
    KW: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    """Each pixel gathers what was read from it, so no additions need to be atomic."""
    channel, pixel = tile_of_program(
        tl.program_id(0), channels, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX
    )
    present = (channel < channels) & (pixel < pixels)
    place = locate(pixel, rows[3], cols[3])
    total = accumulator(BLOCK_CHANNELS, BLOCK_PIXELS, image)
    for tap in range(KH * KW):
        row, row_reads = _reader(rows, place[1], tap // KW)
        col, col_reads = _reader(cols, place[2], tap % KW)
        depth = channel * (KH * KW) + tap
        source = _column_element(
            columns, channels * (KH * KW), depth, (place[0], row, col), rows, cols
        )
        total += tl.load(source, present & row_reads & col_reads, 0.0).to(total.dtype)
    tl.store(element(image, image_strides, channel, place), total, present)


@functools.lru_cache(maxsize=256)
def _plan(to_columns: bool, columns: Layout, image: Layout, rows: Steps, cols: Steps) -> Launch:
    images, channels, tap_rows, tap_cols, *_ = columns.shape
    windows = window_arguments(image, columns, rows, cols)
    if not to_columns:
        windows["pixels"] = images * image.shape[2] * image.shape[3]
    written_channels = channels * tap_rows * tap_cols if to_columns else channels
    return Launch(
        _im2col_kernel if to_columns else _col2im_kernel,
        image_strides=image.kernel_strides,
        channels=channels,
        KH=tap_rows,
        KW=tap_cols,
        INDEX=index_type(columns, image),
        **windows,
        **direct_tiling(written_channels, windows["pixels"], columns),
    )


def im2col(out: Tensor, input: Tensor, rows: Axis, cols: Axis) -> None:
    """[B,C,H,W] -> contiguous `out` [B,C,KH,KW,OH,OW]."""
    _plan(True, Layout.of(out), Layout.of(input), rows[:3], cols[:3])(out, input, rows[3], cols[3])


def col2im(out: Tensor, columns: Tensor, rows: Axis, cols: Axis) -> None:
    """Contiguous [B,C,KH,KW,OH,OW] -> `out` [B,C,H,W]. The axes have no tables."""
    _plan(False, Layout.of(columns), Layout.of(out), rows[:3], cols[:3])(out, columns)
