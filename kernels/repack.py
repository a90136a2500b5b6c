"""Copies a tensor into channels-last order, a tile at a time so that both sides are coalesced."""

import functools
import math

import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import Launch, divide_up, power_of_two
from facedet_fast.kernels.taps import (
    Layout,
    element,
    index_type,
    locate,
    nearest_tf32,
    tile_of_program,
)

ELEMENTS = 4096


@triton.jit
def _repack_kernel(
    out: tl.tensor,
    input: tl.tensor,
    strides: tl.tuple,
    channels: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    MULTIPLE: tl.constexpr,
    TF32: tl.constexpr,
    EVENLY_SPACED: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    padded = tl.cdiv(channels, MULTIPLE) * MULTIPLE
    channel, pixel = tile_of_program(tl.program_id(0), padded, BLOCK_CHANNELS, BLOCK_PIXELS, INDEX)
    place = (0, 0, pixel) if EVENLY_SPACED else locate(pixel, height, width)
    present = (channel < channels) & (pixel < pixels)
    values = nearest_tf32(tl.load(element(input, strides, channel, place), present, 0.0), TF32)
    tl.store(out + (pixel * padded + channel), values, (channel < padded) & (pixel < pixels))


@functools.lru_cache(maxsize=1024)
def _plan(layout: Layout, multiple: int, tf32: bool) -> tuple[Launch, int]:
    """The launch, and the length of its result."""
    layout = layout.as_one_row() or layout
    images, channels, height, width = layout.shape
    pixels, result = images * height * width, repacked(layout, multiple)
    padded, strides = result.shape[1], layout.kernel_strides
    down = power_of_two(padded, 4, 64)
    across = min(ELEMENTS // down, 512)
    launch = Launch(
        _repack_kernel,
        divide_up(padded, down) * divide_up(pixels, across),
        strides=strides,
        channels=channels,
        pixels=pixels,
        height=height,
        width=width,
        MULTIPLE=multiple,
        TF32=tf32,
        EVENLY_SPACED=height == 1 and strides[0] == width * strides[3],
        INDEX=index_type(layout, result),
        BLOCK_CHANNELS=down,
        BLOCK_PIXELS=across,
    )
    return launch, pixels * padded


def repack(tensor: Tensor, multiple: int, tf32: bool) -> Tensor:
    """The elements of [...,C,H,W] in a flat buffer, laid out as `repacked` says.

    `tf32` rounds them to it, which spares the convolution doing so each time it reads them.
    """
    images = tensor.flatten(0, -4)
    launch, length = _plan(Layout.of(images), multiple, tf32)
    out = images.new_empty(length)
    launch(out, images)
    return out


def repacked(layout: Layout, multiple: int) -> Layout:
    """Channels-last, with zeros up to a `multiple` of channels."""
    *leading, channels, height, width = layout.shape
    channels = divide_up(channels, multiple) * multiple
    shape = (*leading, channels, height, width)
    outer = (math.prod(shape[axis + 1 :]) for axis in range(len(leading)))
    return Layout(shape, (*outer, 1, width * channels, channels))
