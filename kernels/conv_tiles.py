"""Chooses how a convolution is tiled. No choice here changes which products are summed."""

import math
from typing import Any, NamedTuple

import torch

from facedet_fast.kernels import tuned
from facedet_fast.kernels.launch import divide_up, power_of_two
from facedet_fast.kernels.taps import ALIGNMENT, Layout

# One program for each multiprocessor of an H100.
FULL_GRID = 132


class Tile(NamedTuple):
    channels: int
    pixels: int
    warps: int
    stages: int
    depth_bytes: int = 128
    pixels_first: bool = False

    def programs(self, groups: int, outputs: int, pixels: int) -> int:
        return groups * divide_up(outputs, self.channels) * divide_up(pixels, self.pixels)


# Largest first. Each fits in the 99 KB of shared memory that every card from Ampere on has.
VECTOR_TILES: tuple[Tile, ...] = (
    Tile(128, 128, 8, 3),
    Tile(64, 128, 4, 3),
    Tile(128, 64, 8, 4),
    Tile(64, 64, 4, 4),
    Tile(32, 32, 4, 5),
)
# Element-wise loads hold an address each in registers, and FMA loops hold their operands there.
SCALAR_TILES = (Tile(64, 64, 4, 2, 64), Tile(32, 64, 4, 2, 64), Tile(16, 64, 4, 2, 64))
# A stem has a few steps of narrow loads. Short steps overhang it less, and hold fewer addresses.
STEM_TILES = (Tile(64, 128, 4, 3, 64), Tile(32, 128, 4, 3, 64), Tile(32, 64, 4, 3, 64))
# A small, deep layer that is read in place waits for memory at each step, so it takes long ones.
DEEP_TILES = (Tile(32, 32, 4, 3, 256), Tile(32, 16, 4, 3, 256))

STEM_CHANNELS = 4
DEEP = 512  # products in an output
LARGE = 2**28  # products in a layer


class Repacking(NamedTuple):
    """Which operands get a channels-last copy, with zeros up to a `multiple` of channels."""

    input: bool = False
    weight: bool = False
    multiple: int = 1


def dot_precision(dtype: torch.dtype, precise: bool = False) -> str:
    if dtype != torch.float32:
        return "tf32"  # Triton's default, which only float32 heeds
    # `cudnn.allow_tf32` sets this too, but raises when read after the newer switches were used.
    setting = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    return "ieee" if precise or setting != "tf32" else "tf32"


def uses_dot(weight: Layout, dtype: torch.dtype) -> bool:
    """Depthwise layers and tiny groups would fill only a corner of the smallest matrix product."""
    _, outputs, inputs, *_ = weight.shape
    return dtype != torch.float64 and inputs * outputs >= 16


def _is_vector(run: int, dtype: torch.dtype) -> bool:
    """With less than 8 bytes a load, the addresses of a vector tile do not fit the registers."""
    return math.gcd(run, ALIGNMENT) * dtype.itemsize >= 8


def is_dense(weight: Layout, channels_inner: bool) -> bool:
    """Whether the weight is a contiguous matrix, with its depth in the order of `split_depth`."""
    order = (2, 4, 3, 1, 0) if channels_inner else (4, 3, 2, 1, 0)
    lengths = [weight.shape[axis] for axis in order]
    return all(
        lengths[nth] == 1 or weight.strides[axis] == math.prod(lengths[:nth])
        for nth, axis in enumerate(order)
    )


def loads_vectors(
    input: Layout, weight: Layout, dtype: torch.dtype, along_pixels: bool
) -> tuple[bool, bool]:
    """For the input, and for the weight. `along_pixels` says that the input's pixels do."""
    inputs = weight.shape[2]
    return (
        along_pixels or _is_vector(math.gcd(input.channel_run, inputs), dtype),
        is_dense(weight, channels_inner=True) and _is_vector(inputs, dtype),
    )


def repacking(
    input: Layout,
    weight: Layout,
    pixels: int,
    dtype: torch.dtype,
    along_pixels: bool,
    may_pad: bool,
) -> Repacking:
    """The copies that the layer is large or deep enough to repay. Each is another launch."""
    groups, _, inputs, *_ = weight.shape
    all_planar = not input.channels_inner and is_dense(weight, channels_inner=False)
    if not _is_large(weight, pixels) and (all_planar or _depth(weight) < DEEP):
        return Repacking()
    if _is_vector(inputs, dtype):
        input_ready, weight_ready = loads_vectors(input, weight, dtype, along_pixels)
        return Repacking(not input_ready, not weight_ready, math.gcd(inputs, ALIGNMENT))
    if may_pad and groups == 1:
        multiple = STEM_CHANNELS if inputs <= STEM_CHANNELS else 16 // dtype.itemsize
        return Repacking(True, True, multiple)
    return Repacking()


def _depth(weight: Layout) -> int:
    return math.prod(weight.shape[2:])


def _is_large(weight: Layout, pixels: int) -> bool:
    return math.prod(weight.shape) * pixels >= LARGE


def tuned_tile(layer: str, tiles: tuple[Tile, ...]) -> Tile | None:
    """The fastest for such a layer on such a card, if `tiles` and others were timed there."""
    winner = tuned.winners()["tiles"].get(layer)
    return winner and Tile(*winner)


def choose_tile(tiles: tuple[Tile, ...], groups: int, outputs: int, pixels: int) -> Tile:
    """The largest tile that is not mostly empty and still gives every multiprocessor work."""
    for tile in tiles:
        if tile.channels < 2 * outputs and tile.programs(groups, outputs, pixels) >= FULL_GRID:
            return tile
    return tiles[-1]


def dot_tiling(
    weight: Layout, target: Layout, dtype: torch.dtype, precision: str, vectors: bool
) -> dict[str, Any]:
    """The `Launch` arguments of the implicit GEMM. `vectors` is whether both operands load so."""
    groups, outputs, inputs, *_ = weight.shape
    pixels = math.prod(target.shape) // (groups * outputs)
    wide = vectors and precision != "ieee"
    tiles = VECTOR_TILES if wide else SCALAR_TILES
    if wide and inputs <= STEM_CHANNELS:
        tiles = STEM_TILES
    elif precision != "ieee" and not (wide or _is_large(weight, pixels)) and _depth(weight) >= DEEP:
        tiles = DEEP_TILES
    channel_run = math.gcd(target.channel_run, outputs)
    if not (_is_vector(channel_run, dtype) or target.run(3) == ALIGNMENT):
        # Storing 64 results a thread one by one spills their addresses.
        tiles = tuple(tile for tile in tiles if tile.pixels <= 64)
    kind = f"{dtype} {'channels-last' if target.channels_inner else 'planar'}"
    kind += " vectors" if wide else f" {precision} scalars"
    layer = f"{kind}, weight {list(weight.shape)}, under 2^{pixels.bit_length()} pixels"
    tile = tuned_tile(layer, tiles) or choose_tile(tiles, groups, outputs, pixels)
    return {
        "programs": tile.programs(groups, outputs, pixels),
        "BLOCK_CHANNELS": tile.channels,
        "BLOCK_PIXELS": tile.pixels,
        "BLOCK_DEPTH": power_of_two(_depth(weight), 16, tile.depth_bytes // dtype.itemsize),
        "PIXELS_FIRST": tile.pixels_first,
        "PRECISION": precision,
        "num_warps": tile.warps,
        "num_stages": tile.stages,
        # Left to itself, ptxas spills a few of a scalar tile's registers to fit one more block.
        "maxnreg": None if wide else 255,
    }
