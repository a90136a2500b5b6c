"""Resampling and recolouring in one pass: the inner loop of every augmentation."""

import numba
import numpy as np

from facedet_fast.compiling import cached_njit


@cached_njit(nogil=True)
def warp(
    out: np.ndarray, source: np.ndarray, affine: np.ndarray, colour: np.ndarray, noise: np.ndarray
) -> None:
    """Fill `out` [h,w] from `source` [H,W] bilinearly. Both hold RGBX bytes as uint32.

    `affine` [2,3] takes a point of `out` to one of `source`, beyond whose edge the picture is grey.
    `colour` [3,4] then mixes the channels and adds an offset. `noise` [h,w] is added to them all.
    """
    height, width = source.shape
    pixels = source.reshape(-1)
    count = out.shape[1]
    corners = np.empty((4, count), np.uint32)
    weights = np.empty((2, count), np.uint32)
    line = np.empty(count, np.uint32)
    step_x, step_y = round(affine[0, 0] * 65536), round(affine[1, 0] * 65536)
    for row in range(out.shape[0]):
        # In 16.16 fixed point, from the first pixel's centre.
        x = round((affine[0, 0] / 2 + affine[0, 1] * (row + 0.5) + affine[0, 2] - 0.5) * 65536)
        y = round((affine[1, 0] / 2 + affine[1, 1] * (row + 0.5) + affine[1, 2] - 0.5) * 65536)
        for i in range(count):
            left, top = x >> 16, y >> 16
            if 0 <= left < width - 1 and 0 <= top < height - 1:
                at, below = np.uint64(top * width + left), np.uint64((top + 1) * width + left)
                corners[0, i], corners[1, i] = pixels[at], pixels[at + np.uint64(1)]
                corners[2, i], corners[3, i] = pixels[below], pixels[below + np.uint64(1)]
            else:
                for corner in range(4):
                    u, v = left + corner % 2, top + corner // 2
                    inside = 0 <= u < width and 0 <= v < height
                    corners[corner, i] = source[v, u] if inside else 0x808080
            weights[0, i], weights[1, i] = x >> 8 & 255, y >> 8 & 255
            x += step_x
            y += step_y
        _blend(line, corners, weights, colour, noise[row].copy())
        out[row] = line


@cached_njit(fastmath=True)
def _blend(
    line: np.ndarray,
    corners: np.ndarray,
    weights: np.ndarray,
    colour: np.ndarray,
    noise: np.ndarray,
) -> None:
    """Apart from the gathering, so that this loop vectorises."""
    to_red = colour[0, 0], colour[0, 1], colour[0, 2], colour[0, 3]
    to_green = colour[1, 0], colour[1, 1], colour[1, 2], colour[1, 3]
    to_blue = colour[2, 0], colour[2, 1], colour[2, 2], colour[2, 3]
    for i in range(len(line)):
        across = np.float32(np.int32(weights[0, i])) * np.float32(1 / 256)
        down = np.float32(np.int32(weights[1, i])) * np.float32(1 / 256)
        four = corners[0, i], corners[1, i], corners[2, i], corners[3, i]
        rgb = (
            _interpolate(four, 0, across, down),
            _interpolate(four, 8, across, down),
            _interpolate(four, 16, across, down),
        )
        red, green = _mix(rgb, to_red, noise[i]), _mix(rgb, to_green, noise[i])
        line[i] = red | green << 8 | _mix(rgb, to_blue, noise[i]) << 16


@numba.njit(inline="always")
def _interpolate(four: tuple, shift: int, across: np.float32, down: np.float32) -> np.float32:
    a, b = (
        np.float32(np.int32(four[0] >> shift & 255)),
        np.float32(np.int32(four[1] >> shift & 255)),
    )
    c, d = (
        np.float32(np.int32(four[2] >> shift & 255)),
        np.float32(np.int32(four[3] >> shift & 255)),
    )
    upper, lower = a + (b - a) * across, c + (d - c) * across
    return upper + (lower - upper) * down


@numba.njit(inline="always")
def _mix(rgb: tuple, shares: tuple, noise: np.float32) -> np.int32:
    value = rgb[0] * shares[0] + rgb[1] * shares[1] + rgb[2] * shares[2] + shares[3] + noise
    return np.int32(min(max(value + np.float32(0.5), np.float32(0)), np.float32(255)))
