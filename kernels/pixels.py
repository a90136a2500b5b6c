"""The two Triton kernels that read an image's bytes: resampling, and a network's first layer.

Each takes any layout and either order of channels, and gives the same bits for all of them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import AnySize, Launch, divide_up, power_of_two
from facedet_fast.kernels.taps import Layout, element, index_type, locate, tile_of_program

COLOURS = tl.constexpr(3)
BLOCK_VALUES = 256
BLOCK_TAPS = tl.constexpr(16)  # the least that a matrix product takes


class Pixels(NamedTuple):
    tensor: Tensor  # uint8 [B,3,H,W], with any strides
    bgr: bool = False

    def arguments(self) -> dict[str, Any]:
        """Where the first red byte is, and the strides from there."""
        image, channel, row, column = self.tensor.stride()
        strides = image, -channel if self.bgr else channel, row, column
        return {"red": AnySize(2 * channel * self.bgr), "strides": tuple(map(AnySize, strides))}


@triton.jit
def _resample_kernel(
    out: tl.tensor,
    input: tl.tensor,
    row_taps: tl.tensor,
    column_taps: tl.tensor,
    red: tl.tensor,
    strides: tl.tuple,
    values: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    value = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    plane, row, column = locate(tl.minimum(value, values - 1), height, width)
    corner = plane // COLOURS, tl.load(row_taps + row), tl.load(column_taps + column)
    corner = corner[0], corner[1].to(INDEX), corner[2].to(INDEX)
    first = element(input + red, strides, plane % COLOURS, corner)
    total = tl.full((BLOCK,), 128, tl.int32)
    for across in range(ACROSS):
        line = tl.full((BLOCK,), 128, tl.int32)
        for down in range(DOWN):
            offset = tl.cast(down, INDEX) * strides[2] + tl.cast(across, INDEX) * strides[3]
            weight = tl.load(row_taps + (down + 1) * height + row)
            line += tl.load(first + offset).to(tl.int32) * weight
        total += (line >> 8) * tl.load(column_taps + (across + 1) * width + column)
    tl.store(out + value, total >> 8, value < values)


def bind_resample(
    out: Tensor, pixels: Pixels, row_taps: Tensor, column_taps: Tensor
) -> Callable[[], None]:
    """Return a launch that fills contiguous RGB `out` [B,3,H,W] as the CPU's `resample` would.

    A table of taps is int32 [1+taps,H or W]: the first source pixel, and then weights out of 256.
    """
    launch = Launch(
        _resample_kernel,
        divide_up(out.numel(), BLOCK_VALUES),
        **pixels.arguments(),
        values=AnySize(out.numel()),
        height=AnySize(out.shape[2]),
        width=AnySize(out.shape[3]),
        DOWN=len(row_taps) - 1,
        ACROSS=len(column_taps) - 1,
        INDEX=index_type(Layout.of(out), Layout.of(pixels.tensor)),
        BLOCK=BLOCK_VALUES,
        num_warps=8,
    )
    return partial(launch, out, pixels.tensor, row_taps, column_taps)


@triton.jit
def _stem_kernel(
    out: tl.tensor,
    input: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    red: tl.tensor,
    strides: tl.tuple,
    input_size: tl.tuple,
    out_size: tl.tuple,
    pixels: tl.tensor,
    OUTPUTS: tl.constexpr,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    MEAN: tl.constexpr,
    FACTOR: tl.constexpr,
    RELU: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    """A product for each colour, so that the three share their addresses and bounds."""
    TAPS: tl.constexpr = KERNEL * KERNEL
    output, pixel = tile_of_program(tl.program_id(0), OUTPUTS, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX)
    # What overhangs repeats the last pixel or tap, so that a stem without padding needs no masks.
    image, row, column = locate(tl.minimum(pixel, pixels - 1), out_size[0], out_size[1])
    top, left = row * STRIDE - PADDING, column * STRIDE - PADDING
    corner = element(input + red, strides, 0, (image, top, left))
    total = tl.zeros((BLOCK_CHANNELS, BLOCK_PIXELS), tl.float32)
    for start in range(0, TAPS, BLOCK_TAPS):
        taps = start + tl.arange(0, BLOCK_TAPS)
        tap = tl.minimum(taps, TAPS - 1).to(INDEX)[:, None]
        down, across = tap // KERNEL, tap % KERNEL
        source = corner + (down * strides[2] + across * strides[3])
        filters = weight + (output * (COLOURS * TAPS) + taps[None, :])
        for colour in tl.static_range(COLOURS):
            if PADDING:
                y, x = top + down, left + across
                inside = (y >= 0) & (y < input_size[0]) & (x >= 0) & (x < input_size[1])
                values = tl.where(inside, tl.load(source, inside, 0).to(tl.float32), MEAN)
            else:
                values = tl.load(source).to(tl.float32)
            columns = ((values - MEAN) * FACTOR).to(weight.dtype.element_ty)
            factors = tl.load(filters + colour * TAPS, (output < OUTPUTS) & (taps < TAPS), 0.0)
            total = tl.dot(factors, columns, total, input_precision="ieee")
            source += strides[1]
    total += tl.load(bias + output, output < OUTPUTS, 0.0)
    if RELU:
        total = tl.maximum(total, 0.0)
    tl.store(out + (pixel * OUTPUTS + output), total, (output < OUTPUTS) & (pixel < pixels))


def bind_stem(
    out: Tensor,
    pixels: Pixels,
    weight: Tensor,
    bias: Tensor,
    *,
    stride: int,
    padding: int,
    mean: float,
    scale: float,
    relu: bool,
) -> Callable[[], None]:
    """Return a launch that convolves `(pixels - mean) / scale` into channels-last `out` [B,O,H,W].

    `weight` is contiguous [O,3,K,K], and gives the products their dtype.
    """
    images, outputs, height, width = out.shape
    count = images * height * width
    block_channels = power_of_two(outputs, 16, 64)
    block_pixels = 64 if weight.dtype == torch.float32 else 128
    launch = Launch(
        _stem_kernel,
        divide_up(outputs, block_channels) * divide_up(count, block_pixels),
        **pixels.arguments(),
        input_size=tuple(map(AnySize, pixels.tensor.shape[2:])),
        out_size=(AnySize(height), AnySize(width)),
        pixels=AnySize(count),
        OUTPUTS=outputs,
        KERNEL=weight.shape[-1],
        STRIDE=stride,
        PADDING=padding,
        MEAN=float(mean),
        FACTOR=1 / scale,
        RELU=relu,
        INDEX=index_type(Layout.of(out), Layout.of(pixels.tensor)),
        BLOCK_CHANNELS=block_channels,
        BLOCK_PIXELS=block_pixels,
        num_stages=1,
        maxnreg=None if padding else 168,  # left to choose, ptxas spills without padding
    )
    return partial(launch, out, pixels.tensor, weight, bias)
