"""Convolution in Triton, as a matrix product with a column matrix that is never stored."""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels import conv_tiles
from facedet_fast.kernels.activations import activate
from facedet_fast.kernels.launch import Launch
from facedet_fast.kernels.repack import repack, repacked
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
def _finish(
    total: tl.tensor,
    target: tl.tensor,
    bias: tl.tensor,
    channel: tl.tensor,
    channel_present: tl.tensor,
    pixel_present: tl.tensor,
    ACTIVATION: tl.constexpr,
) -> None:
    if bias is not None:
        total += tl.load(bias + channel, channel_present, 0.0).to(total.dtype)
    tl.store(target, activate(total, ACTIVATION), channel_present & pixel_present)


@triton.jit
def _gemm_kernel(
    out: tl.tensor,
    input: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    row_table: tl.tensor,
    col_table: tl.tensor,
    out_size: tl.tuple,
    out_strides: tl.tuple,
    input_strides: tl.tuple,
    weight_strides: tl.tuple,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    GROUPS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    KH: tl.constexpr,
    KW: tl.constexpr,
    ACTIVATION: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_DEPTH: tl.constexpr,
    CHANNELS_INNER: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    DEPTH: tl.constexpr = INPUTS * KH * KW
    group = (tl.program_id(0) % GROUPS).to(INDEX)
    output, pixel = tile_of_program(
        tl.program_id(0) // GROUPS, OUTPUTS, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX
    )
    place = locate(pixel, rows[4], cols[4])
    weight += group * weight_strides[0]
    total = accumulator(BLOCK_CHANNELS, BLOCK_PIXELS, out)
    for start in range(0, DEPTH, BLOCK_DEPTH):
        depth = start + tl.arange(0, BLOCK_DEPTH).to(INDEX)
        if DEPTH % BLOCK_DEPTH == 0:
            present = tl.full((BLOCK_DEPTH,), True, tl.int1)
        else:
            present = depth < DEPTH
        channel, tap_row, tap_col = split_depth(depth, INPUTS, KH, KW, CHANNELS_INNER)
        taps = (
            channel * weight_strides[2] + tap_row * weight_strides[3] + tap_col * weight_strides[4]
        )
        filters = tl.load(
            weight + (output * weight_strides[1] + taps[None, :]),
            (output < OUTPUTS) & present[None, :],
            0.0,
        )
        wanted = present[:, None] & (pixel < pixels)
        source, inside = tap_source(
            place, tap_row[:, None], tap_col[:, None], rows, cols, row_table, col_table, wanted
        )
        columns = tl.load(
            element(input, input_strides, group * INPUTS + channel[:, None], source), inside, 0.0
        )
        total = tl.dot(filters, columns, total, input_precision=PRECISION)
    out_channel = group * OUTPUTS + output
    target = element(out, out_strides, out_channel, locate(pixel, out_size[0], out_size[1]))
    _finish(total, target, bias, out_channel, output < OUTPUTS, pixel < pixels, ACTIVATION)


@triton.jit
def _direct_kernel(
    out: tl.tensor,
    input: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    row_table: tl.tensor,
    col_table: tl.tensor,
    out_size: tl.tuple,
    out_strides: tl.tuple,
    input_strides: tl.tuple,
    weight_strides: tl.tuple,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    GROUPS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    KH: tl.constexpr,
    KW: tl.constexpr,
    ACTIVATION: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    """One multiply-add a tap, over a tile that may span groups: for depthwise and float64."""
    CHANNELS: tl.constexpr = GROUPS * OUTPUTS
    channel, pixel = tile_of_program(
        tl.program_id(0), CHANNELS, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX
    )
    place = locate(pixel, rows[4], cols[4])
    group = channel // OUTPUTS
    weight += group * weight_strides[0] + channel % OUTPUTS * weight_strides[1]
    total = accumulator(BLOCK_CHANNELS, BLOCK_PIXELS, out)
    for line in range(INPUTS * KH):
        member, tap_row = tl.cast(line // KH, INDEX), tl.cast(line % KH, INDEX)
        line_weights = weight + (member * weight_strides[2] + tap_row * weight_strides[3])
        for step in range(KW):
            tap_col = tl.cast(step, INDEX)
            source, inside = tap_source(
                place, tap_row, tap_col, rows, cols, row_table, col_table, pixel < pixels
            )
            values = tl.load(
                element(input, input_strides, group * INPUTS + member, source),
                inside & (channel < CHANNELS),
                0.0,
            )
            factor = tl.load(line_weights + tap_col * weight_strides[4], channel < CHANNELS, 0.0)
            total += factor.to(total.dtype) * values.to(total.dtype)
    target = element(out, out_strides, channel, locate(pixel, out_size[0], out_size[1]))
    _finish(total, target, bias, channel, channel < CHANNELS, pixel < pixels, ACTIVATION)


class _Plan(NamedTuple):
    launch: Launch
    repack_input: bool
    repack_weight: bool


@functools.lru_cache(maxsize=1024)
def _plan(
    out: Layout,
    input: Layout,
    weight: Layout,
    rows: Steps,
    cols: Steps,
    has_tables: bool,
    activation: str | None,
    dtype: torch.dtype,
    precision: str,
) -> _Plan:
    groups, outputs, inputs, tap_rows, tap_cols = weight.shape
    pixels = out.shape[0] * out.shape[2] * out.shape[3]
    target = out.as_one_row() or out
    repack_input = repack_weight = False
    if conv_tiles.uses_dot(weight, dtype):
        input_ready = conv_tiles.moves_vectors(input, 1)
        pointwise = (tap_rows, tap_cols, rows[:2], cols[:2]) == (1, 1, (1, 0), (1, 0))
        if pointwise and not has_tables and input.shape[2:] == out.shape[2:]:
            long_input = input.as_one_row()
            if long_input and target.shape[2] == 1 and conv_tiles.moves_vectors(long_input, 3):
                out, input, input_ready = target, long_input, True
        weight_ready = conv_tiles.moves_vectors(weight, 2)
        large = conv_tiles.worth_repacking(weight, pixels)
        if repack_input := large and not input_ready:
            input = repacked(input)
        if repack_weight := large and not weight_ready:
            weight = repacked(weight)
        vectors = large or (input_ready and weight_ready)
        kernel = _gemm_kernel
        tiling = conv_tiles.dot_tiling(weight, target, dtype, precision, vectors and not has_tables)
        tiling["CHANNELS_INNER"] = input.kernel_strides[1] == 1
    else:
        kernel = _direct_kernel
        tiling = direct_tiling(groups * outputs, pixels, input)
    launch = Launch(
        kernel,
        out_size=tuple(target.shape[2:]),
        out_strides=target.kernel_strides,
        input_strides=input.kernel_strides,
        weight_strides=weight.kernel_strides,
        GROUPS=groups,
        OUTPUTS=outputs,
        INPUTS=inputs,
        KH=tap_rows,
        KW=tap_cols,
        ACTIVATION=activation,
        INDEX=index_type(out, input, weight),
        **window_arguments(input, out, rows, cols),
        **tiling,
    )
    return _Plan(launch, repack_input, repack_weight)


def conv2d(
    out: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rows: Axis,
    cols: Axis,
    activation: str | None,
    *,
    precise: bool = False,
) -> None:
    """[B,G*I,H,W] and [G,O,I,KH,KW] -> `out` [B,G*O,OH,OW]. Only `bias` must be contiguous.

    `precise` rules out TF32, whatever torch's setting.
    """
    plan = _plan(
        Layout.of(out),
        Layout.of(input),
        Layout.of(weight),
        rows[:3],
        cols[:3],
        rows[3] is not None or cols[3] is not None,
        activation,
        out.dtype,
        conv_tiles.dot_precision(out.dtype, precise),
    )
    if plan.repack_input:
        input = repack(input)
    if plan.repack_weight:
        weight = repack(weight)
    plan.launch(out, input, weight, bias, rows[3], cols[3])
