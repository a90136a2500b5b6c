"""Resampling and recolouring in one pass: the inner loop of every augmentation."""

import numba
import numpy as np

from facedet_fast.compiling import cached_njit
from facedet_fast.training.intrinsics import load_eight_bytes, prefetch

GREY = 0x808080
# Photographs come from main memory, along lines that the processor does not foresee.
_PREFETCHED_ROWS, _PREFETCH_EVERY = 6, 8
# Whole vectors at any width, so that no row ends in a scalar loop.
_ROW_MULTIPLE = 32


@cached_njit(nogil=True)
def warp(
    out: np.ndarray,
    source: np.ndarray,
    affine: np.ndarray,
    colour: np.ndarray,
    noise: np.ndarray,
    noise_strength: float,
) -> None:
    """Fill `out` [h,w], RGBX bytes as uint32, from the RGB bytes `source` [H,W,3] bilinearly.

    `affine` [2,3] takes a point of `out` to one of `source`, beyond whose edge the picture is grey.
    `colour` [3,4] then mixes the channels and adds an offset. Last, `noise` [h,w] times its
    strength is added to them all.
    """
    height, width, _ = source.shape
    data, row_bytes = source.reshape(-1), 3 * width
    count = out.shape[1]
    padded = -(-count // _ROW_MULTIPLE) * _ROW_MULTIPLE
    # For each pixel of a row, the two neighbours above its position and the two below.
    upper, lower = np.zeros(padded, np.uint64), np.zeros(padded, np.uint64)
    line, grain = np.empty(padded, np.uint32), np.zeros(padded, np.float32)
    # Positions are in 16.16 fixed point, from the first pixel's centre.
    step_x, step_y = round(affine[0, 0] * 65536), round(affine[1, 0] * 65536)
    ahead_x, ahead_y = affine[0, 1] * _PREFETCHED_ROWS, affine[1, 1] * _PREFETCHED_ROWS
    ahead = round(ahead_y) * row_bytes + 3 * round(ahead_x)

    def pixel(column: int, row: int) -> np.int64:
        if not (0 <= column < width and 0 <= row < height):
            return np.int64(GREY)
        at = row * row_bytes + 3 * column
        return np.int64(data[at]) | np.int64(data[at + 1]) << 8 | np.int64(data[at + 2]) << 16

    for row in range(out.shape[0]):
        x = round((affine[0, 0] / 2 + affine[0, 1] * (row + 0.5) + affine[0, 2] - 0.5) * 65536)
        y = round((affine[1, 0] / 2 + affine[1, 1] * (row + 0.5) + affine[1, 2] - 0.5) * 65536)
        # Eight bytes reach into a third pixel.
        first, last = _span_within(x, step_x, 0, width - 2, 0, count)
        first, last = _span_within(y, step_y, 0, height - 1, first, last)
        for i in range(first, last, _PREFETCH_EVERY):
            at = (y + i * step_y >> 16) * row_bytes + 3 * (x + i * step_x >> 16) + ahead
            prefetch(data, at)
            prefetch(data, at + row_bytes)
        for i in range(first, last):
            at = (y + i * step_y >> 16) * row_bytes + 3 * (x + i * step_x >> 16)
            upper[np.uint64(i)] = load_eight_bytes(data, at)
            lower[np.uint64(i)] = load_eight_bytes(data, at + row_bytes)
        for start, stop in (0, first), (last, count):
            for i in range(start, stop):
                left, top = x + i * step_x >> 16, y + i * step_y >> 16
                if -1 <= left < width and -1 <= top < height:
                    upper[i] = pixel(left, top) | pixel(left + 1, top) << 24
                    lower[i] = pixel(left, top + 1) | pixel(left + 1, top + 1) << 24
                else:
                    upper[i] = lower[i] = GREY | GREY << 24
        if noise_strength:
            for i in range(count):
                grain[i] = noise[row, i] * np.float32(noise_strength)
        _blend(line, upper, lower, (x, y), (step_x, step_y), colour, grain)
        for i in range(count):
            out[row, i] = line[i]


@numba.njit
def _span_within(
    start: int, step: int, low: int, high: int, first: int, last: int
) -> tuple[int, int]:
    """Narrow range(first, last) to the i for which low <= (start + i * step) >> 16 < high."""
    lowest, highest = (low << 16) - start, (high << 16) - 1 - start
    if step < 0:
        step, lowest, highest = -step, -highest, -lowest
    if step == 0:
        return (first, last) if lowest <= 0 <= highest else (0, 0)
    first, last = max(first, -(-lowest // step)), min(last, highest // step + 1)
    return (first, last) if first < last else (0, 0)


@cached_njit(fastmath=True)
def _blend(
    line: np.ndarray,
    upper: np.ndarray,
    lower: np.ndarray,
    start: tuple[int, int],
    step: tuple[int, int],
    colour: np.ndarray,
    noise: np.ndarray,
) -> None:
    """Apart from the gathering, so that this loop vectorises."""
    to_red = colour[0, 0], colour[0, 1], colour[0, 2], colour[0, 3]
    to_green = colour[1, 0], colour[1, 1], colour[1, 2], colour[1, 3]
    to_blue = colour[2, 0], colour[2, 1], colour[2, 2], colour[2, 3]
    for i in range(len(line)):
        across = np.float32(np.int32(start[0] + i * step[0] & 65535)) * np.float32(1 / 65536)
        down = np.float32(np.int32(start[1] + i * step[1] & 65535)) * np.float32(1 / 65536)
        four = (
            np.uint32(upper[i]),
            np.uint32(upper[i] >> np.uint64(24)),
            np.uint32(lower[i]),
            np.uint32(lower[i] >> np.uint64(24)),
        )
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
