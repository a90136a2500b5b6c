"""Copies a tensor into channels-last order, a tile at a time so that both sides are coalesced."""

import functools
import math

import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import Launch, divide_up
from facedet_fast.kernels.taps import Layout, element, index_type, locate, tile_of_program

BLOCK = 64


@triton.jit
def _repack_kernel(
    out: tl.tensor,
    input: tl.tensor,
    strides: tl.tuple,
    channels: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    channel, pixel = tile_of_program(tl.program_id(0), channels, BLOCK, BLOCK, INDEX)
    present = (channel < channels) & (pixel < pixels)
    values = tl.load(element(input, strides, channel, locate(pixel, height, width)), present)
    tl.store(out + (pixel * channels + channel), values, present)


@functools.lru_cache(maxsize=1024)
def _plan(layout: Layout) -> Launch:
    layout = layout.as_one_row() or layout
    images, channels, height, width = layout.shape
    pixels = images * height * width
    return Launch(
        _repack_kernel,
        divide_up(channels, BLOCK) * divide_up(pixels, BLOCK),
        strides=layout.kernel_strides,
        channels=channels,
        pixels=pixels,
        height=height,
        width=width,
        INDEX=index_type(layout),
        BLOCK=BLOCK,
    )


def repack(tensor: Tensor) -> Tensor:
    """The elements of [...,C,H,W] in a flat buffer, laid out as `repacked` says."""
    images = tensor.flatten(0, -4)
    out = images.new_empty(images.numel())
    _plan(Layout.of(images))(out, images)
    return out


def repacked(layout: Layout) -> Layout:
    *leading, channels, _, width = shape = layout.shape
    outer = (math.prod(shape[axis + 1 :]) for axis in range(len(leading)))
    return Layout(shape, (*outer, 1, width * channels, channels))
