"""How a mosaic is cut into tiles, and what each one shows."""

import math
from typing import NamedTuple

import numba
import numpy as np

from facedet_fast.training.scenes import view_of
from facedet_fast.training.spots import Spot, Spots, spot_anywhere, spot_on_face

type Region = tuple[int, int, int, int]  # xyxy in the mosaic

# Drawn from evenly: a tenth of the mosaics are one tile, and half are nine.
_TILES_ACROSS = (1, 2, 2, 2, 2, 3, 3, 3, 3, 3)
MOST_TILES = max(_TILES_ACROSS) ** 2
# The other tiles show any part of any photograph.
_FACE_SHARE, _MINED_SHARE = 0.62, 0.16
_UPRIGHT_SHARE, _STRONG_TILT_SHARE = 0.7, 0.05
_TILT_DEGREES, _STRONG_TILT_DEGREES = 9.0, 35.0
_UPSIDE_DOWN_SHARE, _ANY_ANGLE_SHARE = 0.015, 0.01
# Of the tiles around a face: these show little but the face, with grey beyond.
_THUMBNAIL_SHARE, _THUMBNAIL_HEIGHT = 0.08, 20


class Tile(NamedTuple):
    region: Region
    spot: Spot
    affine: np.ndarray  # from the tile's pixels to the scene's
    is_mined: bool


@numba.njit
def random_regions(rng: np.random.Generator, side: int) -> list[Region]:
    """Cut a square into rows, and each row into as many tiles."""
    count = _TILES_ACROSS[int(rng.random() * len(_TILES_ACROSS))]
    regions, top = [], 0
    for row in range(count):
        bottom, left = _cut(rng, row + 1, count, side), 0
        for column in range(count):
            right = _cut(rng, column + 1, count, side)
            regions.append((left, top, right, bottom))
            left = right
        top = bottom
    return regions


@numba.njit
def random_tile(
    rng: np.random.Generator, region: Region, spots: Spots, mined: np.ndarray, alone: bool
) -> Tile:
    """Return a tile within `region`, which may return to one of the `mined` spots [N,4]."""
    width, height = region[2] - region[0], region[3] - region[1]
    choice = rng.random()
    is_mined = _FACE_SHARE <= choice < _FACE_SHARE + _MINED_SHARE and len(mined) > 0
    if choice < _FACE_SHARE:
        spot, size = spot_on_face(spots, rng, min(width, height), alone)
        if choice < _FACE_SHARE * _THUMBNAIL_SHARE and size[1] >= _THUMBNAIL_HEIGHT:
            return _thumbnail(rng, region, spot, size)
        angle = _random_tilt(rng)
    elif is_mined:
        scene, x, y, step = mined[int(rng.random() * len(mined))]
        # It is hard only as it was found; changed further, it becomes easy.
        spot, angle = Spot(int(scene), x, y, step), rng.normal(0.0, 0.06)
    else:
        spot, angle = spot_anywhere(spots, rng), _random_tilt(rng)
    stretch, mirror = math.exp(rng.normal(0.0, 0.06)), _random_sign(rng)
    scene_width, scene_height = spots.scene_sizes[spot.scene]
    across = _place(rng, spot.x / spot.step, scene_width / spot.step, width)
    down = _place(rng, spot.y / spot.step, scene_height / spot.step, height)
    at = across if mirror > 0 else width - across, down
    steps = mirror * spot.step * stretch, spot.step / stretch
    return Tile(region, spot, view_of((spot.x, spot.y), at, steps, angle), is_mined)


@numba.njit
def _thumbnail(
    rng: np.random.Generator, region: Region, spot: Spot, size: tuple[float, float]
) -> Tile:
    """A tile that a face of that `size` nearly fills, in one of the corners of `region`."""
    left, top, right, bottom = region
    # Up to that which makes a bare face box square.
    widening = 1.0 if rng.random() < 0.6 else rng.uniform(1.0, 1.4)
    margin = 1 + rng.random() ** 2
    width = min(math.ceil(size[0] * widening * margin * rng.uniform(1.0, 1.2)), right - left)
    height = min(math.ceil(size[1] * margin), bottom - top)
    left = left if rng.random() < 0.5 else right - width
    top = top if rng.random() < 0.5 else bottom - height
    steps = _random_sign(rng) * spot.step / widening, spot.step
    affine = view_of((spot.x, spot.y), (width / 2, height / 2), steps, 0.0)
    return Tile((left, top, left + width, top + height), spot, affine, False)


@numba.njit
def _cut(rng: np.random.Generator, nth: int, count: int, side: int) -> int:
    return side if nth == count else int((nth + rng.uniform(-0.2, 0.2)) * side / count)


@numba.njit
def _place(rng: np.random.Generator, position: float, extent: float, room: int) -> float:
    """Where in a tile to show `position` of a picture: near the middle, with little grey."""
    start, spare = position - rng.uniform(0.22, 0.78) * room, extent - room
    return position - min(max(start, min(spare, 0.0)), max(spare, 0.0))


@numba.njit
def _random_tilt(rng: np.random.Generator) -> float:
    choice = rng.random()
    if choice < _UPRIGHT_SHARE:
        return 0.0
    if choice < _UPRIGHT_SHARE + _ANY_ANGLE_SHARE:
        return rng.uniform(-math.pi, math.pi)
    if choice < _UPRIGHT_SHARE + _ANY_ANGLE_SHARE + _UPSIDE_DOWN_SHARE:
        return math.radians(rng.normal(180.0, _TILT_DEGREES))
    spread = _STRONG_TILT_DEGREES if choice > 1 - _STRONG_TILT_SHARE else _TILT_DEGREES
    return math.radians(rng.normal(0.0, spread))


@numba.njit
def _random_sign(rng: np.random.Generator) -> float:
    return 1.0 if rng.random() < 0.5 else -1.0
