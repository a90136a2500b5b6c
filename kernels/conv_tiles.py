"""Chooses how a convolution is tiled. No choice here changes which products are summed."""

import math
from typing import Any, NamedTuple

import torch

from facedet_fast.kernels.launch import divide_up
from facedet_fast.kernels.taps import ALIGNMENT, Layout

# One program for each multiprocessor of an H100.
FULL_GRID = 132


class Tile(NamedTuple):
    channels: int
    pixels: int
    warps: int
    stages: int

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
SCALAR_TILES = (Tile(64, 64, 4, 2), Tile(32, 64, 4, 2), Tile(16, 64, 4, 2))


def dot_precision(dtype: torch.dtype, precise: bool = False) -> str:
    # `cudnn.allow_tf32` sets this too, but raises when read after the newer switches were used.
    setting = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    ieee = dtype == torch.float32 and (precise or setting != "tf32")
    return "ieee" if ieee else "tf32"


def uses_dot(weight: Layout, dtype: torch.dtype) -> bool:
    """Depthwise layers and tiny groups would fill only a corner of the smallest matrix product."""
    _, outputs, inputs, *_ = weight.shape
    return dtype != torch.float64 and inputs * outputs >= 16


def moves_vectors(layout: Layout, axis: int) -> bool:
    """Whether Triton can read or write the tensor 16 bytes at a time along `axis`."""
    strides = list(layout.kernel_strides)
    contiguous = strides.pop(axis) == 1
    return contiguous and math.gcd(layout.shape[axis], *strides) % ALIGNMENT == 0


def worth_repacking(weight: Layout, pixels: int) -> bool:
    """Whether the layer is large or deep enough to repay a channels-last copy of an operand."""
    _, _, inputs, *taps = weight.shape
    depth = inputs * math.prod(taps)
    return inputs % ALIGNMENT == 0 and (depth >= 512 or math.prod(weight.shape) * pixels >= 2**28)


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
    groups, outputs, *_ = weight.shape
    pixels = math.prod(target.shape) // (groups * outputs)
    wide = vectors and precision != "ieee"
    tiles = VECTOR_TILES if wide else SCALAR_TILES
    vector_stores = outputs % ALIGNMENT == 0 and moves_vectors(target, 1)
    if not (vector_stores or moves_vectors(target, 3)):
        # Storing 64 results a thread one by one spills their addresses.
        tiles = tuple(tile for tile in tiles if tile.pixels <= 64)
    tile = choose_tile(tiles, groups, outputs, pixels)
    return {
        "programs": tile.programs(groups, outputs, pixels),
        "BLOCK_CHANNELS": tile.channels,
        "BLOCK_PIXELS": tile.pixels,
        "BLOCK_DEPTH": (128 if wide else 64) // dtype.itemsize,
        "PRECISION": precision,
        "num_warps": tile.warps,
        "num_stages": tile.stages,
        # Left to itself, ptxas spills a few of a scalar tile's registers to fit one more block.
        "maxnreg": None if wide else 255,
    }
