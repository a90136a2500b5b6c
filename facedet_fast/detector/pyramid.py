"""The sizes at which the single-stage network sees an image, and the faces it seeks at each."""

import math
from functools import lru_cache
from typing import NamedTuple

from facedet_fast import _core
from facedet_fast.detector.head import BOX_STRIDES
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.graph import Level

_LEVEL_STEP = 4  # the GPU's kernel needs a power of two
_SHORTEST_SIDE = 8
# In a frame of a few cells, every feature is mostly padding. Enlarging one costs next to nothing.
_THUMBNAIL_STEP = 0.5
_FACE_HEIGHT_TO_WIDTH = 1.4
# A head that is not the coarsest may answer for faces this many times taller than it learned.
_HEAD_REACH = 2


class Pyramid(NamedTuple):
    levels: tuple[Level, ...]
    geometry: tuple[_core.HeadGeometry, ...]  # by level and then by head, in the image's pixels


@lru_cache(maxsize=256)
def pyramid_for(model: SingleStageModel, rows: int, columns: int, step: float) -> Pyramid:
    """Return the levels from a first `step` down to where a face could fill the frame."""
    if step == 1 and max(rows, columns) <= model.thumbnail_side:
        step = _THUMBNAIL_STEP
    shortest_side = max(_SHORTEST_SIDE, model.graph.smallest_side)
    levels: tuple[Level, ...] = ()
    geometry: tuple[_core.HeadGeometry, ...] = ()
    zoom, is_last = 1.0, False
    while not is_last:
        rows, columns, zoom = int(rows / step), int(columns / step), zoom * step
        if min(rows, columns) < shortest_side:
            break
        is_last = min(rows, _FACE_HEIGHT_TO_WIDTH * columns) <= model.level_heights[1]
        geometry += _geometry(model, zoom, not levels, is_last)
        levels += (Level(rows, columns, step),)
        step = _LEVEL_STEP
    return Pyramid(levels, geometry)


@lru_cache(maxsize=256)
def _geometry(
    model: SingleStageModel, zoom: float, is_first: bool, is_last: bool
) -> tuple[_core.HeadGeometry, ...]:
    """Of each head, on a level whose pixels are `zoom` of the image's."""
    lowest = 0 if is_first else model.level_heights[0]
    highest = math.inf if is_last else model.level_heights[1]
    tallest = max(head.face_heights[1] for head in model.heads)
    geometry = []
    for name, (_, learned) in model.heads:
        grid = model.graph.grids[name]
        geometry.append(
            _core.HeadGeometry(
                stride=zoom * grid.stride,
                centre=zoom * grid.centre,
                unit_side=zoom * (BOX_STRIDES * grid.stride),
                lowest=zoom * lowest,
                highest=zoom * (highest if learned == tallest else _HEAD_REACH * learned),
            )
        )
    return tuple(geometry)
