"""The sizes at which the single-stage network sees an image, and the faces it seeks at each."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from facedet_fast.detector.layers import BOX_STRIDES, FACE_HEIGHTS, Grid

# The height of the smallest faces that the network finds well.
SMALLEST_FACE = 12
_LEVEL_STEP = 4  # the GPU's kernel needs a power of two
# In a level's own pixels. A level takes over from the one before at the first height, and leaves
# to the next one what is above the second.
_TAKES_OVER, _HANDS_OVER = 30, 200
_SHORTEST_SIDE = 8


class Level(NamedTuple):
    """Each pixel is the mean over `step` pixels a side of the level before, or of the image."""

    rows: int
    columns: int
    step: float


class Pyramid(NamedTuple):
    levels: tuple[Level, ...]
    # By level and then by head, in the image's pixels: the stride, the first cell's centre, the
    # side of a box whose logarithm is 0, and the lowest and highest face.
    geometry: np.ndarray


@lru_cache(maxsize=256)
def pyramid_for(rows: int, columns: int, step: float, heads: Sequence[Grid]) -> Pyramid:
    """Return the levels from a first `step` down to where a face could fill the frame."""
    levels: list[Level] = []
    geometry = []
    zoom = 1.0
    while True:
        rows, columns, zoom = int(rows / step), int(columns / step), zoom * step
        if min(rows, columns) < _SHORTEST_SIDE:
            break
        is_last = min(rows, 1.4 * columns) <= _HANDS_OVER
        lowest = _TAKES_OVER if levels else 0
        highest = math.inf if is_last else _HANDS_OVER
        levels.append(Level(rows, columns, step))
        for _, stride, centre in heads:
            limit = highest if stride == max(FACE_HEIGHTS) else 2 * FACE_HEIGHTS[stride][1]
            geometry.append(
                [zoom * size for size in (stride, centre, BOX_STRIDES * stride, lowest, limit)]
            )
        if is_last:
            break
        step = _LEVEL_STEP
    return Pyramid(tuple(levels), np.array(geometry, np.float32).reshape(-1, 5))
