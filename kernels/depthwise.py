"""Depthwise convolution in Triton. A thread holds its weights, and computes a column of outputs.

Outputs above one another share most of their windows, so each input is loaded and widened once for
all of them. Every load comes before the first store, so that they are all in flight together.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from facedet_fast.kernels.epilogue import finish
from facedet_fast.kernels.launch import AnySize, divide_up
from facedet_fast.kernels.taps import (
    Layout,
    Steps,
    accumulator,
    aligned,
    element,
    locate,
    tap_source,
    tile_of_program,
    window_arguments,
)

THREADS = 128
# Channels that a thread takes, by the most taps for which their weights leave it enough registers.
CHANNELS_BY_TAPS = {9: 4, 25: 2, 49: 1}
INPUT_REGISTERS = 100


@triton.jit
def depthwise_kernel(
    out: tl.tensor,
    input: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    row_table: tl.tensor,
    col_table: tl.tensor,
    out_strides: tl.tuple,
    input_strides: tl.tuple,
    weight_strides: tl.tuple,
    shortcut_strides: tl.tuple,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    GROUPS: tl.constexpr,
    KH: tl.constexpr,
    KW: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    UPSIDE_DOWN: tl.constexpr,
    SHORTCUT_SHIFT: tl.constexpr,
    ACTIVATION: tl.constexpr,
    INDEX: tl.constexpr,
    INPUT_RUN: tl.constexpr,
    OUT_RUN: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    """`pixels` counts the top outputs of all the bands, each of which is BAND rows high."""
    channel, pixel = tile_of_program(tl.program_id(0), GROUPS, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX)
    image, band, column = locate(pixel, tl.cdiv(rows[4], BAND), cols[4])
    if GROUPS % BLOCK_CHANNELS == 0:
        present = tl.full(channel.shape, True, tl.int1)
    else:
        present = channel < GROUPS
    top = image, band * BAND, column
    source_strides = aligned(input_strides, INPUT_RUN)
    patch = ()  # type: tuple
    for line in tl.static_range((BAND - 1) * ROW_STRIDE + KH):
        for step in tl.static_range(KW):
            source, inside = tap_source(top, line, step, rows, cols, None, None, pixel < pixels)
            if step == 0:
                address = element(input, source_strides, channel, source)
            else:  # in a plane, this folds into the load
                address += tl.cast(cols[2], INDEX) * source_strides[3]
            patch += (tl.load(address, inside & present, 0.0),)
    factors = ()  # type: tuple
    for line in tl.static_range(KH):
        for step in tl.static_range(KW):
            tap_row = tl.cast(KH - 1 - line if UPSIDE_DOWN else line, INDEX)
            tap = tap_row * weight_strides[3] + tl.cast(step, INDEX) * weight_strides[4]
            factors += (tl.load(weight + (channel * weight_strides[0] + tap), present, 0.0),)
    if bias is not None:
        start = tl.load(bias + channel, present, 0.0)
    for row in tl.static_range(BAND):
        total = accumulator(BLOCK_CHANNELS, BLOCK_PIXELS, out)
        if bias is not None:
            total += start.to(total.dtype)
        for nth in tl.static_range(KH * KW):
            values = patch[row * ROW_STRIDE * KW + nth]
            total += factors[nth].to(total.dtype) * values.to(total.dtype)
        place = image, band * BAND + row, column
        finish(
            total,
            element(out, aligned(out_strides, OUT_RUN), channel, place),
            None,
            shortcut,
            shortcut_strides,
            channel,
            place,
            present,
            (pixel < pixels) & (place[1] < rows[4]),
            OUT_RUN,
            SHORTCUT_SHIFT,
            ACTIVATION,
        )


def is_depthwise(weight: Layout, rows: Steps, dtype: torch.dtype) -> bool:
    """Whether the layer suits this kernel: the rows of its windows must be adjacent."""
    _, outputs, inputs, tap_rows, tap_cols = weight.shape
    stride, _, dilation = rows
    fits = tap_rows * tap_cols <= max(CHANNELS_BY_TAPS) and dtype != torch.float64
    return fits and outputs == inputs == abs(dilation) == 1 and 0 < stride <= tap_rows


def depthwise_arguments(
    out: Layout, input: Layout, weight: Layout, rows: Steps, cols: Steps, dtype: torch.dtype
) -> dict[str, Any]:
    """The `Launch` arguments that differ from the other convolution kernels'."""
    groups, _, _, tap_rows, tap_cols = weight.shape
    stride, origin, dilation = rows
    each = next(count for taps, count in CHANNELS_BY_TAPS.items() if tap_rows * tap_cols <= taps)
    if input.channels_inner:
        channels = max(math.gcd(groups, 32), 16)
        registers = divide_up(each, min(input.channel_run, 4 // dtype.itemsize))
    else:
        channels = registers = each = min(each, 2)
    lines = INPUT_REGISTERS // (tap_cols * registers)
    band = min(max((lines - tap_rows) // stride + 1, 1), 8)
    images, _, height, width = out.shape
    rows = stride, origin - (tap_rows - 1) * (dilation < 0), 1
    pixels, block_pixels = images * divide_up(height, band) * width, THREADS * each // channels
    return window_arguments(input, out, rows, cols, AnySize) | {
        "programs": divide_up(groups, channels) * divide_up(pixels, block_pixels),
        "pixels": AnySize(pixels),
        "ROW_STRIDE": stride,
        "UPSIDE_DOWN": dilation < 0,
        "BLOCK_CHANNELS": channels,
        "BLOCK_PIXELS": block_pixels,
        "BAND": band,
        "maxnreg": 255,  # left to itself, ptxas spills to fit one more block
    }
