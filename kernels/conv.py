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
    size_type,
    split_depth,
    tap_source,
    tile_of_program,
    window_arguments,
)


class Shortcut(NamedTuple):
    """Added before the activation: output (y, x) takes pixel (y >> shift, x >> shift)."""

    tensor: Tensor
    shift: int = 0


@triton.jit
def _read(
    source: tl.tensor, inside: tl.tensor, BYTE_SCALE: tl.constexpr, BYTE_OFFSET: tl.constexpr
) -> tl.tensor:
    values = tl.load(source, inside, 0.0)
    if source.dtype.element_ty == tl.uint8:
        values = tl.where(inside, values.to(tl.float32) * BYTE_SCALE + BYTE_OFFSET, 0.0)
    return values


@triton.jit
def _finish(
    total: tl.tensor,
    target: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    shortcut_strides: tl.tuple,
    channel: tl.tensor,
    place: tl.tuple,
    channel_present: tl.tensor,
    pixel_present: tl.tensor,
    SHORTCUT_SHIFT: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> None:
    present = channel_present & pixel_present
    if bias is not None:
        total += tl.load(bias + channel, channel_present, 0.0).to(total.dtype)
    if shortcut is not None:
        coarse = place[0], place[1] >> SHORTCUT_SHIFT, place[2] >> SHORTCUT_SHIFT
        added = tl.load(element(shortcut, shortcut_strides, channel, coarse), present, 0.0)
        total += added.to(total.dtype)
    tl.store(target, activate(total, ACTIVATION), present)


@triton.jit
def _gemm_kernel(
    out: tl.tensor,
    input: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    row_table: tl.tensor,
    col_table: tl.tensor,
    out_size: tl.tuple,
    out_strides: tl.tuple,
    input_strides: tl.tuple,
    weight_strides: tl.tuple,
    shortcut_strides: tl.tuple,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    GROUPS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    KH: tl.constexpr,
    KW: tl.constexpr,
    BYTE_SCALE: tl.constexpr,
    BYTE_OFFSET: tl.constexpr,
    SHORTCUT_SHIFT: tl.constexpr,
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
        address = element(input, input_strides, group * INPUTS + channel[:, None], source)
        columns = _read(address, inside, BYTE_SCALE, BYTE_OFFSET).to(filters.dtype)
        total = tl.dot(filters, columns, total, input_precision=PRECISION)
    out_channel = group * OUTPUTS + output
    target = element(out, out_strides, out_channel, locate(pixel, out_size[0], out_size[1]))
    _finish(
        total,
        target,
        bias,
        shortcut,
        shortcut_strides,
        out_channel,
        place,
        output < OUTPUTS,
        pixel < pixels,
        SHORTCUT_SHIFT,
        ACTIVATION,
    )


@triton.jit
def _direct_kernel(
    out: tl.tensor,
    input: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    row_table: tl.tensor,
    col_table: tl.tensor,
    out_size: tl.tuple,
    out_strides: tl.tuple,
    input_strides: tl.tuple,
    weight_strides: tl.tuple,
    shortcut_strides: tl.tuple,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    GROUPS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    KH: tl.constexpr,
    KW: tl.constexpr,
    BYTE_SCALE: tl.constexpr,
    BYTE_OFFSET: tl.constexpr,
    SHORTCUT_SHIFT: tl.constexpr,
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
            address = element(input, input_strides, group * INPUTS + member, source)
            values = _read(address, inside & (channel < CHANNELS), BYTE_SCALE, BYTE_OFFSET)
            factor = tl.load(line_weights + tap_col * weight_strides[4], channel < CHANNELS, 0.0)
            total += factor.to(total.dtype) * values.to(total.dtype)
    target = element(out, out_strides, channel, locate(pixel, out_size[0], out_size[1]))
    _finish(
        total,
        target,
        bias,
        shortcut,
        shortcut_strides,
        channel,
        place,
        channel < CHANNELS,
        pixel < pixels,
        SHORTCUT_SHIFT,
        ACTIVATION,
    )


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
    shortcut: Layout | None,
    shortcut_shift: int,
    byte_affine: tuple[float, float],
) -> _Plan:
    groups, outputs, inputs, tap_rows, tap_cols = weight.shape
    pixels = out.shape[0] * out.shape[2] * out.shape[3]
    target = out.as_one_row() or out
    repack_input = repack_weight = False
    if conv_tiles.uses_dot(weight, dtype):
        input_ready = conv_tiles.moves_vectors(input, 1)
        pointwise = (tap_rows, tap_cols, rows[:2], cols[:2]) == (1, 1, (1, 0), (1, 0))
        if pointwise and not (has_tables or shortcut) and input.shape[2:] == out.shape[2:]:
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
        tiling["CHANNELS_INNER"] = input.channels_inner
    else:
        kernel = _direct_kernel
        tiling = direct_tiling(groups * outputs, pixels, input)
    size = size_type(input, out)
    launch = Launch(
        kernel,
        out_size=(target.shape[2], size(target.shape[3])),
        out_strides=target.image_strides,
        input_strides=input.image_strides,
        weight_strides=weight.kernel_strides,
        shortcut_strides=shortcut.image_strides if shortcut else None,
        GROUPS=groups,
        OUTPUTS=outputs,
        INPUTS=inputs,
        KH=tap_rows,
        KW=tap_cols,
        BYTE_SCALE=byte_affine[0],
        BYTE_OFFSET=byte_affine[1],
        SHORTCUT_SHIFT=shortcut_shift,
        ACTIVATION=activation,
        INDEX=index_type(out, input, weight, shortcut or out),
        **window_arguments(input, out, rows, cols, size),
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
    shortcut: Shortcut | None = None,
    byte_affine: tuple[float, float] = (1.0, 0.0),
) -> None:
    """[B,G*I,H,W] and [G,O,I,KH,KW] -> `out` [B,G*O,OH,OW]. Only `bias` must be contiguous.

    `precise` rules out TF32, whatever torch's setting. `shortcut` must cover `out`. A uint8 `input`
    is multiplied and offset by `byte_affine` before it is padded. Products have `weight`'s dtype.
    """
    added, shift = shortcut or (None, 0)
    plan = _plan(
        Layout.of(out),
        Layout.of(input),
        Layout.of(weight),
        rows[:3],
        cols[:3],
        rows[3] is not None or cols[3] is not None,
        activation,
        weight.dtype,
        conv_tiles.dot_precision(weight.dtype, precise),
        None if added is None else Layout.of(added),
        shift,
        byte_affine,
    )
    if plan.repack_input:
        input = repack(input)
    if plan.repack_weight:
        weight = repack(weight)
    plan.launch(out, input, weight, bias, added, rows[3], cols[3])
