"""Max and sum pooling over tabulated windows, in Triton."""

import functools

import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import Launch
from facedet_fast.kernels.taps import (
    Layout,
    accumulator,
    direct_tiling,
    element,
    index_type,
    locate,
    size_type,
    tap_source,
    tile_of_program,
    window_arguments,
)


@triton.jit
def _pool_kernel(
    out: tl.tensor,
    input: tl.tensor,
    row_table: tl.tensor,
    col_table: tl.tensor,
    out_strides: tl.tuple,
    input_strides: tl.tuple,
    channels: tl.tensor,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    KH: tl.constexpr,
    KW: tl.constexpr,
    MAX: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    NEUTRAL: tl.constexpr = -float("inf") if MAX else 0.0
    channel, pixel = tile_of_program(
        tl.program_id(0), channels, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX
    )
    place = locate(pixel, rows[4], cols[4])
    total = accumulator(BLOCK_CHANNELS, BLOCK_PIXELS, out) + NEUTRAL
    for tap in range(KH * KW):
        source, inside = tap_source(
            place, tap // KW, tap % KW, rows, cols, row_table, col_table, pixel < pixels
        )
        values = tl.load(
            element(input, input_strides, channel, source), inside & (channel < channels), NEUTRAL
        )
        if MAX:
            total = tl.where((values > total) | (values != values), values, total)
        else:
            total += values
    tl.store(
        element(out, out_strides, channel, place), total, (channel < channels) & (pixel < pixels)
    )


@functools.lru_cache(maxsize=1024)
def _plan(out: Layout, input: Layout, tap_rows: int, tap_cols: int, kind: str) -> Launch:
    unused = (0, 0, 0)
    windows = window_arguments(input, out, unused, unused, size_type(input, out))
    return Launch(
        _pool_kernel,
        out_strides=out.kernel_strides,
        input_strides=input.kernel_strides,
        channels=out.shape[1],
        KH=tap_rows,
        KW=tap_cols,
        MAX=kind == "max",
        INDEX=index_type(out, input),
        **windows,
        **direct_tiling(out.shape[1], windows["pixels"], input),
    )


def pool2d(out: Tensor, input: Tensor, row_table: Tensor, col_table: Tensor, kind: str) -> None:
    """[B,C,H,W] -> `out` [B,C,OH,OW]. Tables are int32 [taps, outputs]; -1 is skipped."""
    launch = _plan(Layout.of(out), Layout.of(input), len(row_table), len(col_table), kind)
    launch(out, input, row_table, col_table)
