"""Arrays and tensors as 8-bit RGB."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from facedet_fast.images.limits import check_size

if TYPE_CHECKING:
    from torch import Tensor

# Bicubic resizing overshoots a little. Much more means 0..255, or normalised for a network.
LOWEST_FLOAT, HIGHEST_FLOAT = -0.25, 1.25
_CONVERTED_PIXELS = 1 << 15  # at a time, so that their floats stay in the cache


def is_tensor(value: object) -> TypeGuard[Tensor]:
    """Whether `value` is a tensor, found without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def array_as_rgb(pixels: np.ndarray, bgr: bool, channels_first: bool) -> np.ndarray:
    """Return uint8 [H,W,3], a view where `pixels` is uint8. A fourth channel is dropped."""
    given = pixels.shape
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and channels_first:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        layout = "tensor must be [C,H,W]" if channels_first else "array must be [H,W,C]"
        raise ValueError(f"an image {layout} with 1, 3 or 4 channels, or [H,W]; got shape {given}")
    check_size(pixels.shape[1], pixels.shape[0])
    pixels = _as_bytes(pixels[..., :3])
    if pixels.shape[2] == 1:
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    return pixels[..., ::-1] if bgr else pixels


def bit_depth(levels: np.ndarray) -> int:
    """Return the fewest bits, from 8 up, that hold `levels`: cameras put 10 or 12 bits in 16."""
    return max(int(levels.max()).bit_length(), 8)


def highest_bytes(levels: np.ndarray, bits: int) -> np.ndarray:
    """Return whole numbers of `bits` bits as uint8."""
    return np.right_shift(levels, bits - 8, out=np.empty_like(levels, np.uint8), casting="unsafe")


def fractions_as_bytes(pixels: np.ndarray) -> np.ndarray:
    """Return floats from 0 to 1 as uint8."""
    low, high = pixels.min(), pixels.max()
    if not (low >= LOWEST_FLOAT and high <= HIGHEST_FLOAT):
        raise ValueError(f"a float image must lie in [0, 1], got values from {low} to {high}")
    result = np.empty_like(pixels, np.uint8)
    band = max(_CONVERTED_PIXELS // pixels.shape[1], 1)
    for top in range(0, len(pixels), band):
        scaled = np.multiply(pixels[top : top + band], 255, dtype=np.float32)
        result[top : top + band] = np.rint(scaled, out=scaled).clip(0, 255, out=scaled)
    return result


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.type is np.uint8:
        return pixels
    if pixels.dtype.type is np.uint16:
        return highest_bytes(pixels, bit_depth(pixels))
    if pixels.dtype.kind != "f":
        raise TypeError(f"image must be uint8, uint16 or float, got {pixels.dtype}")
    return fractions_as_bytes(pixels)
