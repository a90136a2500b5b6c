"""Reduces byte images by a whole factor, in Triton."""

import functools

import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import AnySize, Launch, divide_up, power_of_two
from facedet_fast.kernels.taps import Layout, element, index_type, locate, tile_of_program

BLOCK_PIXELS = 128


@triton.jit
def _shrink_kernel(
    out: tl.tensor,
    input: tl.tensor,
    out_strides: tl.tuple,
    input_strides: tl.tuple,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    channel, pixel = tile_of_program(
        tl.program_id(0), CHANNELS, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX
    )
    present = (channel < CHANNELS) & (pixel < pixels)
    image, row, col = locate(pixel, height, width)
    total = tl.full((BLOCK_CHANNELS, BLOCK_PIXELS), STEP // 2, tl.int32)
    for across in range(STEP):
        column = tl.full((BLOCK_CHANNELS, BLOCK_PIXELS), STEP // 2, tl.int32)
        for down in range(STEP):
            source = image, row * STEP + down, col * STEP + across
            values = tl.load(element(input, input_strides, channel, source), present, 0)
            column += values.to(tl.int32)
        total += column // STEP
    tl.store(element(out, out_strides, channel, (image, row, col)), total // STEP, present)


@functools.lru_cache(maxsize=1024)
def _plan(out: Layout, input: Layout, step: int) -> Launch:
    images, channels, height, width = out.shape
    pixels, block_channels = images * height * width, power_of_two(channels, 1, 4)
    return Launch(
        _shrink_kernel,
        divide_up(channels, block_channels) * divide_up(pixels, BLOCK_PIXELS),
        out_strides=out.image_strides,
        input_strides=input.image_strides,
        pixels=AnySize(pixels),
        height=AnySize(height),
        width=AnySize(width),
        CHANNELS=channels,
        STEP=step,
        INDEX=index_type(out, input),
        BLOCK_CHANNELS=block_channels,
        BLOCK_PIXELS=BLOCK_PIXELS,
    )


def shrink(out: Tensor, input: Tensor, step: int) -> None:
    """uint8 [B,C,H,W] -> `out` [B,C,H//step,W//step], the mean of each square.

    It rounds after the rows and again after the columns, as the CPU's `resample` does.
    """
    _plan(Layout.of(out), Layout.of(input), step)(out, input)
