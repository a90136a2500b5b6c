"""The gradient of a convolution's weight, in Triton.

The sum over pixels is long and the weight is small, so the pixels are split among programs. Each
writes its own partial sum: atomic additions would make the result vary from run to run.
"""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels import conv_tiles
from facedet_fast.kernels.launch import Launch, divide_up, power_of_two
from facedet_fast.kernels.taps import (
    Axis,
    Layout,
    Steps,
    accumulator,
    direct_tile,
    element,
    index_type,
    locate,
    nearest_tf32,
    split_depth,
    tap_source,
    window_arguments,
)

BLOCK_DEPTH = 64


@triton.jit
def _weight_grad_kernel(
    partials: tl.tensor,
    input: tl.tensor,
    grad: tl.tensor,
    input_strides: tl.tuple,
    grad_strides: tl.tuple,
    pixels: tl.tensor,
    rows: tl.tuple,
    cols: tl.tuple,
    GROUPS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    KH: tl.constexpr,
    KW: tl.constexpr,
    CHANNELS_INNER: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_DEPTH: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    STEPS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """With a PRECISION, a program multiplies matrices within one group. Without, it takes a
    single tap for channels of any groups."""
    DEPTH: tl.constexpr = INPUTS * KH * KW
    DEPTH_BLOCKS: tl.constexpr = (DEPTH + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    BAND: tl.constexpr = GROUPS * OUTPUTS if PRECISION is None else OUTPUTS
    BANDS: tl.constexpr = GROUPS * OUTPUTS // BAND
    BAND_BLOCKS: tl.constexpr = (BAND + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    program = tl.program_id(0).to(INDEX)
    depth = program % DEPTH_BLOCKS * BLOCK_DEPTH + tl.arange(0, BLOCK_DEPTH)
    program //= DEPTH_BLOCKS
    in_band = program % BAND_BLOCKS * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[:, None]
    band, split = program // BAND_BLOCKS % BANDS, program // BAND_BLOCKS // BANDS
    channel = band * BAND + in_band

    member, tap_row, tap_col = split_depth(depth, INPUTS, KH, KW, CHANNELS_INNER)
    if PRECISION is None:
        source_channel = channel // OUTPUTS * INPUTS + member[:, None]
        present = in_band < BAND
        total = accumulator(BLOCK_CHANNELS, BLOCK_PIXELS, partials)
    else:
        source_channel = band * INPUTS + member[:, None]
        present = depth[:, None] < DEPTH
        total = accumulator(BLOCK_CHANNELS, BLOCK_DEPTH, partials)

    for step in range(STEPS):
        pixel = (split * STEPS + step) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[None, :]
        place = locate(pixel, rows[4], cols[4])
        gradients = tl.load(
            element(grad, grad_strides, channel, place), (in_band < BAND) & (pixel < pixels), 0.0
        )
        wanted = present & (pixel < pixels)
        source, inside = tap_source(
            place, tap_row[:, None], tap_col[:, None], rows, cols, None, None, wanted
        )
        columns = tl.load(element(input, input_strides, source_channel, source), inside, 0.0)
        if PRECISION is None:
            total += gradients.to(total.dtype) * columns.to(total.dtype)
        else:
            gradients = nearest_tf32(gradients, PRECISION == "tf32")
            columns = nearest_tf32(tl.trans(columns), PRECISION == "tf32")
            total = tl.dot(gradients, columns, total, input_precision=PRECISION)
    if PRECISION is None:
        total = tl.sum(total, 1, keep_dims=True)

    taps = (member * KH + tap_row) * KW + tap_col
    partials += (split * (GROUPS * OUTPUTS) + channel) * DEPTH + taps[None, :]
    tl.store(partials, total, (in_band < BAND) & (depth[None, :] < DEPTH))


def _steps(tiles: int, blocks: int) -> int:
    """The blocks of pixels that a program sums. Each value is another compilation."""
    for steps in (256, 64, 16):
        if steps <= blocks and tiles * divide_up(blocks, steps) >= 4 * conv_tiles.FULL_GRID:
            return steps
    return power_of_two(blocks, 1, 4)


@functools.lru_cache(maxsize=1024)
def _plan(
    weight: Layout,
    input: Layout,
    grad: Layout,
    rows: Steps,
    cols: Steps,
    dtype: torch.dtype,
    precision: str,
) -> tuple[Launch, int]:
    groups, outputs, inputs, tap_rows, tap_cols = weight.shape
    depth = inputs * tap_rows * tap_cols
    windows = window_arguments(input, grad, rows, cols)
    uses_dot = conv_tiles.uses_dot(weight, dtype)
    if uses_dot:
        channels, block_pixels = power_of_two(outputs, 16, 64), 64 // dtype.itemsize
        tiles = groups * divide_up(outputs, channels) * divide_up(depth, BLOCK_DEPTH)
    else:
        channels, block_pixels = direct_tile(input, windows["pixels"])
        tiles = divide_up(groups * outputs, channels) * depth
    blocks = divide_up(windows["pixels"], block_pixels)
    steps = _steps(tiles, blocks)
    splits = divide_up(blocks, steps)
    partials = Layout((splits, groups * outputs * depth), (groups * outputs * depth, 1))
    launch = Launch(
        _weight_grad_kernel,
        tiles * splits,
        input_strides=input.kernel_strides,
        grad_strides=grad.kernel_strides,
        GROUPS=groups,
        OUTPUTS=outputs,
        INPUTS=inputs,
        KH=tap_rows,
        KW=tap_cols,
        CHANNELS_INNER=input.kernel_strides[1] == 1,
        INDEX=index_type(partials, input, grad),
        BLOCK_CHANNELS=channels,
        BLOCK_DEPTH=BLOCK_DEPTH if uses_dot else 1,
        BLOCK_PIXELS=block_pixels,
        STEPS=steps,
        PRECISION=precision if uses_dot else None,
        num_stages=2,
        maxnreg=168,  # left to choose, ptxas spills
        **windows,
    )
    return launch, splits


def conv2d_weight_grad(
    out: Tensor, input: Tensor, grad_output: Tensor, rows: Axis, cols: Axis
) -> None:
    """[B,G*I,H,W] and [B,G*O,OH,OW] -> `out` [G,O,I,KH,KW]. The axes have no tables."""
    layouts = Layout.of(out), Layout.of(input), Layout.of(grad_output)
    precision = conv_tiles.dot_precision(out.dtype)
    launch, splits = _plan(*layouts, rows[:3], cols[:3], out.dtype, precision)
    dtype = torch.promote_types(out.dtype, torch.float32)
    partials = out.new_empty((splits, *out.shape), dtype=dtype)
    launch(partials, input, grad_output)
    out.copy_(partials.sum(0))
