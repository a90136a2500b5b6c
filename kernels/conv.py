"""Convolution in Triton, as a matrix product with a column matrix that is never stored."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels import conv_tiles
from facedet_fast.kernels.depthwise import depthwise_arguments, depthwise_kernel, is_depthwise
from facedet_fast.kernels.epilogue import finish
from facedet_fast.kernels.launch import Launch
from facedet_fast.kernels.repack import repack, repacked
from facedet_fast.kernels.taps import (
    ALIGNMENT,
    Axis,
    Layout,
    Steps,
    accumulator,
    aligned,
    direct_tiling,
    element,
    index_type,
    locate,
    nearest_tf32,
    size_type,
    span_of_program,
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
def _along(vector: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    return tl.expand_dims(vector, 1 - AXIS)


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
    SHORTCUT_SHIFT: tl.constexpr,
    ACTIVATION: tl.constexpr,
    INDEX: tl.constexpr,
    INPUT_RUN: tl.constexpr,
    OUT_RUN: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_DEPTH: tl.constexpr,
    CHANNELS_INNER: tl.constexpr,
    DENSE_WEIGHT: tl.constexpr,
    PIXELS_FIRST: tl.constexpr,
    ROUND_INPUT: tl.constexpr,
    ROUND_WEIGHT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """The tile is channels by pixels, or with PIXELS_FIRST its transpose."""
    DEPTH: tl.constexpr = INPUTS * KH * KW
    group = (tl.program_id(0) % GROUPS).to(INDEX)
    output, pixel = span_of_program(
        tl.program_id(0) // GROUPS, OUTPUTS, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX
    )
    CHANNEL_AXIS: tl.constexpr = 1 if PIXELS_FIRST else 0
    PIXEL_AXIS: tl.constexpr = 1 - CHANNEL_AXIS
    output, pixel = _along(output, CHANNEL_AXIS), _along(pixel, PIXEL_AXIS)
    place = locate(pixel, rows[4], cols[4])
    source_strides = aligned(input_strides, INPUT_RUN)
    if PIXELS_FIRST:
        total = accumulator(BLOCK_PIXELS, BLOCK_CHANNELS, out)
    else:
        total = accumulator(BLOCK_CHANNELS, BLOCK_PIXELS, out)
    for start in range(0, DEPTH, BLOCK_DEPTH):
        depth = start + tl.arange(0, BLOCK_DEPTH).to(INDEX)
        if DEPTH % BLOCK_DEPTH == 0:
            present = tl.full((BLOCK_DEPTH,), True, tl.int1)
        else:
            present = depth < DEPTH
        channel, tap_row, tap_col = split_depth(depth, INPUTS, KH, KW, CHANNELS_INNER)
        # In each operand, the depth takes the axis of what the other one has.
        if DENSE_WEIGHT:
            taps = (group * OUTPUTS + output) * DEPTH + _along(depth, PIXEL_AXIS)
        else:
            taps = tap_row * weight_strides[3] + tap_col * weight_strides[4]
            taps += channel * weight_strides[2] + group * weight_strides[0]
            taps = output * weight_strides[1] + _along(taps, PIXEL_AXIS)
        filters = tl.load(weight + taps, (output < OUTPUTS) & _along(present, PIXEL_AXIS), 0.0)
        wanted = _along(present, CHANNEL_AXIS) & (pixel < pixels)
        tap = _along(tap_row, CHANNEL_AXIS), _along(tap_col, CHANNEL_AXIS)
        source, inside = tap_source(place, tap[0], tap[1], rows, cols, row_table, col_table, wanted)
        member = group * INPUTS + _along(channel, CHANNEL_AXIS)
        columns = tl.load(element(input, source_strides, member, source), inside, 0.0)
        filters, columns = nearest_tf32(filters, ROUND_WEIGHT), nearest_tf32(columns, ROUND_INPUT)
        if PIXELS_FIRST:
            total = tl.dot(columns, filters, total, input_precision=PRECISION)
        else:
            total = tl.dot(filters, columns, total, input_precision=PRECISION)
    out_channel = group * OUTPUTS + output
    out_place = locate(pixel, out_size[0], out_size[1])
    target = element(out, aligned(out_strides, OUT_RUN), out_channel, out_place)
    finish(
        total,
        target,
        bias,
        shortcut,
        shortcut_strides,
        out_channel,
        place,
        output < OUTPUTS,
        pixel < pixels,
        OUT_RUN,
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
    SHORTCUT_SHIFT: tl.constexpr,
    ACTIVATION: tl.constexpr,
    INDEX: tl.constexpr,
    INPUT_RUN: tl.constexpr,
    OUT_RUN: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    """One multiply-add a tap, over a tile that may span groups: for tiny groups and float64."""
    CHANNELS: tl.constexpr = GROUPS * OUTPUTS
    channel, pixel = tile_of_program(
        tl.program_id(0), CHANNELS, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX
    )
    place = locate(pixel, rows[4], cols[4])
    source_strides = aligned(input_strides, INPUT_RUN)
    group = channel if OUTPUTS == 1 else channel // OUTPUTS  # a division hides that they adjoin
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
            address = element(input, source_strides, group * INPUTS + member, source)
            values = tl.load(address, inside & (channel < CHANNELS), 0.0)
            factor = tl.load(line_weights + tap_col * weight_strides[4], channel < CHANNELS, 0.0)
            total += factor.to(total.dtype) * values.to(total.dtype)
    out_place = locate(pixel, out_size[0], out_size[1])
    target = element(out, aligned(out_strides, OUT_RUN), channel, out_place)
    finish(
        total,
        target,
        bias,
        shortcut,
        shortcut_strides,
        channel,
        place,
        channel < CHANNELS,
        pixel < pixels,
        OUT_RUN,
        SHORTCUT_SHIFT,
        ACTIVATION,
    )


class _Plan(NamedTuple):
    launch: Launch
    repacking: conv_tiles.Repacking
    tf32: bool

    def run(self, out: Tensor, input: Tensor, weight: Tensor, *others: Tensor | None) -> None:
        if self.repacking.input:
            input = repack(input, self.repacking.multiple, self.tf32)
        if self.repacking.weight:
            weight = repack(weight, self.repacking.multiple, self.tf32)
        self.launch(out, input, weight, *others)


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
    shortcut: Layout | None = None,
    shortcut_shift: int = 0,
) -> _Plan:
    groups, outputs, _, tap_rows, tap_cols = weight.shape
    pixels = out.shape[0] * out.shape[2] * out.shape[3]
    target = out.as_one_row() or out
    repacking, tf32 = conv_tiles.Repacking(), (dtype, precision) == (torch.float32, "tf32")
    if is_depthwise(weight, rows, dtype) and not has_tables:
        kernel, target = depthwise_kernel, out
        own = depthwise_arguments(out, input, weight, rows, cols, dtype)
    elif conv_tiles.uses_dot(weight, dtype):
        along_pixels = False
        pointwise = (tap_rows, tap_cols, rows[:2], cols[:2]) == (1, 1, (1, 0), (1, 0))
        if pointwise and not (has_tables or shortcut) and input.shape[2:] == out.shape[2:]:
            long_input = input.as_one_row()
            if long_input and target.shape[2] == 1 and long_input.run(3) == ALIGNMENT:
                out, input, along_pixels = target, long_input, True
        may_pad = precision != "ieee" and not has_tables
        repacking = conv_tiles.repacking(input, weight, pixels, dtype, along_pixels, may_pad)
        input = repacked(input, repacking.multiple) if repacking.input else input
        weight = repacked(weight, repacking.multiple) if repacking.weight else weight
        vectors = all(conv_tiles.loads_vectors(input, weight, dtype, along_pixels))
        kernel = _gemm_kernel
        own = conv_tiles.dot_tiling(weight, target, dtype, precision, vectors and not has_tables)
        if tf32 and own["PIXELS_FIRST"]:
            # Hopper reads a second operand only from shared memory, where it cannot be rounded.
            repacking = repacking._replace(weight=True)
            weight = repacked(weight, repacking.multiple)
        own["ROUND_INPUT"] = tf32 and not repacking.input
        own["ROUND_WEIGHT"] = tf32 and not repacking.weight
        own["CHANNELS_INNER"] = input.channels_inner
        own["DENSE_WEIGHT"] = conv_tiles.is_dense(weight, input.channels_inner)
    else:
        kernel, own = _direct_kernel, direct_tiling(groups * outputs, pixels, input)
    size = size_type(input, out)
    common: dict[str, Any] = window_arguments(input, out, rows, cols, size) | {
        "out_size": (target.shape[2], size(target.shape[3])),
        "out_strides": target.image_strides,
        "input_strides": input.image_strides,
        "weight_strides": weight.kernel_strides,
        "shortcut_strides": shortcut.image_strides if shortcut else None,
        "GROUPS": groups,
        "OUTPUTS": outputs,
        "INPUTS": weight.shape[2],
        "KH": tap_rows,
        "KW": tap_cols,
        "SHORTCUT_SHIFT": shortcut_shift,
        "ACTIVATION": activation,
        "INDEX": index_type(out, input, weight, shortcut or out),
        "INPUT_RUN": input.channel_run,
        "OUT_RUN": math.gcd(target.channel_run, (shortcut or target).channel_run),
    }
    taken = {name: common[name] for name in kernel.arg_names if name in common}
    return _Plan(Launch(kernel, **taken | own), repacking, tf32)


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
) -> None:
    """[B,G*I,H,W] and [G,O,I,KH,KW] -> `out` [B,G*O,OH,OW]. Only `bias` must be contiguous.

    `precise` rules out TF32, whatever torch's setting. `shortcut` must cover `out`.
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
    )
    plan.run(out, input, weight, bias, added, rows[3], cols[3])


def conv2d_like(
    out: Tensor, input: Tensor, weight: Tensor, rows: Axis, cols: Axis, activation: str | None
) -> Callable[..., None]:
    """A quicker `conv2d` of (out, input, weight, bias), all laid out as these are, without tables.

    Later weights may be [G*O,I,KH,KW].
    """
    layouts, dtype = tuple(map(Layout.of, (out, input, weight))), weight.dtype

    @functools.cache
    def plan(precision: str) -> _Plan:
        return _plan(*layouts, rows[:3], cols[:3], False, activation, dtype, precision)

    return lambda *tensors: plan(conv_tiles.dot_precision(dtype)).run(*tensors, None, None, None)
