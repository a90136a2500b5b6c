"""Training pictures tiled from several photographs, so that every step sees many faces."""

import math
from typing import NamedTuple

import numba
import numpy as np

from facedet_fast.compiling import cached_njit
from facedet_fast.training.colours import SAME_COLOUR, random_colours
from facedet_fast.training.faces import COLUMNS, faces_in_tile
from facedet_fast.training.scene_table import (
    SceneTable,
    faces_of,
    refresh_octaves,
    render,
    scene_table,
)
from facedet_fast.training.scenes import view_of
from facedet_fast.training.spots import Spots, SpotWeights, spot_anywhere
from facedet_fast.training.tiles import MOST_TILES, Region, Tile, random_regions, random_tile
from facedet_fast.training.warp import GREY
from facedet_fast.training.working_set import WorkingSet

# Every remainder of the coarsest stride, because each puts the padding somewhere else.
SIDES = range(368, 400, 4)
# The columns of a table of tiles. A row that is not in use has an empty region.
REGION, AFFINE, SCENE, STEP, IS_MINED = slice(0, 4), slice(4, 10), 10, 11, 12
TILE_COLUMNS = 13
NO_SPOTS = np.zeros((0, 4))

_FIRST_OF_AFFINE = AFFINE.start
_NOISE_SHIFTS = SIDES.stop
# Changing every tile costs so small a network accuracy on plain photographs.
_RECOLOURED_SHARE, _OCCLUDED_SHARE = 0.3, 0.05
_LOWEST_OCCLUDED_FACE = 24
# The parts of a face that a cover may hide, as xyxy in its own size: mouth, hair, eyes and sides.
_COVERS = np.array(
    [
        [-0.1, 0.62, 1.1, 1.2],
        [-0.2, -0.4, 1.2, 0.25],
        [0.0, 0.28, 1.0, 0.48],
        [-0.4, -0.1, 0.35, 1.1],
        [0.65, -0.1, 1.4, 1.1],
        [0.4, 0.5, 1.1, 1.2],
    ]
)


class Shown(NamedTuple):
    """What some mosaics show."""

    faces: np.ndarray  # a table as in faces.py
    face_starts: np.ndarray  # each mosaic's first row in it, and then the end
    tiles: np.ndarray  # [mosaics,MOST_TILES,TILE_COLUMNS]


class Mosaics:
    """Draws mosaics that are cropped, scaled, turned, mirrored, recoloured and occluded."""

    def __init__(self, working_set: WorkingSet) -> None:
        self._working_set, self._weights = working_set, SpotWeights(working_set)
        self._scenes, self._spots = scene_table(working_set), self._weights.spots()
        self._noise = np.random.default_rng(0).standard_normal((2 * _NOISE_SHIFTS,) * 2, np.float32)

    def refresh(self) -> None:
        """Take in a move of the working set, while no thread draws."""
        refresh_octaves(self._scenes, self._working_set)
        self._spots = self._weights.spots()

    def draw(
        self, rng: np.random.Generator, words: np.ndarray, mined: np.ndarray = NO_SPOTS
    ) -> Shown:
        """Paint the RGBX `words` [mosaics,side,side]. Some tiles return to `mined` spots [N,4].

        Threads may draw side by side, as nearly all of it runs without Python's lock.
        """
        colours = random_colours(rng, len(words) * MOST_TILES)
        colours[rng.random(len(colours)) >= _RECOLOURED_SHARE] = SAME_COLOUR
        sources = self._scenes, self._spots, mined, self._noise
        return Shown(*_paint(rng, words, colours, _OCCLUDED_SHARE, *sources))


@cached_njit(nogil=True)
def _paint(
    rng: np.random.Generator,
    words: np.ndarray,
    colours: np.ndarray,
    occluded_share: float,
    scenes: SceneTable,
    spots: Spots,
    mined: np.ndarray,
    noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tiles = np.zeros((len(words), MOST_TILES, TILE_COLUMNS))
    faces, face_starts = [], np.zeros(len(words) + 1, np.int64)
    for mosaic in range(len(words)):
        picture = words[mosaic]
        regions = random_regions(rng, len(picture))
        for nth, region in enumerate(regions):
            tile = random_tile(rng, region, spots, mined, len(regions) == 1)
            _record(tiles[mosaic, nth], tile)
            if tile.region != region:
                _part(picture, region).fill(GREY)
            colour = colours[mosaic * MOST_TILES + nth]
            blur = rng.uniform(0.0, 0.6) if rng.random() < 0.9 else rng.uniform(1.0, 2.0)
            grain, strength = _random_noise(rng, noise)
            out, scene = _part(picture, tile.region), tile.spot.scene
            render(scenes, scene, out, tile.affine, blur, colour, grain, strength)
            seen = faces_in_tile(faces_of(scenes, scene), tile.affine, tile.region)
            if len(seen) and rng.random() < occluded_share:
                spot = spot_anywhere(spots, rng)
                # Enlarged and upside down, so that the cover brings no face of its own.
                affine = view_of((spot.x, spot.y), (0.0, 0.0), (0.4, 0.4), math.pi)
                covered = _part(picture, _random_cover(rng, seen, len(picture)))
                render(scenes, spot.scene, covered, affine, 0.0, colour, grain, 0.0)
            for row in range(len(seen)):
                faces.append(seen[row])
        face_starts[mosaic + 1] = len(faces)
    table = np.empty((len(faces), COLUMNS), np.float32)
    for row, face in enumerate(faces):
        for column in range(COLUMNS):
            table[row, column] = face[column]
    return table, face_starts, tiles


@numba.njit
def _record(row: np.ndarray, tile: Tile) -> None:
    row[0], row[1], row[2], row[3] = tile.region
    for nth, value in enumerate(tile.affine.flat):
        row[_FIRST_OF_AFFINE + nth] = value
    row[SCENE], row[STEP], row[IS_MINED] = tile.spot.scene, tile.spot.step, tile.is_mined


@numba.njit
def _part(picture: np.ndarray, region: Region) -> np.ndarray:
    left, top, right, bottom = region
    return picture[top:bottom, left:right]


@numba.njit
def _random_noise(rng: np.random.Generator, noise: np.ndarray) -> tuple[np.ndarray, float]:
    top, left = int(rng.random() * _NOISE_SHIFTS), int(rng.random() * _NOISE_SHIFTS)
    strength = 0.0 if rng.random() < 0.5 else min(rng.exponential(3.0), 12.0)
    return noise[top:, left:], strength


@numba.njit
def _random_cover(rng: np.random.Generator, faces: np.ndarray, side: int) -> Region:
    """Return a part of the tallest of `faces`, or nothing if it is small."""
    tallest = faces[0]
    for face in faces:
        if face[3] - face[1] > tallest[3] - tallest[1]:
            tallest = face
    if tallest[3] - tallest[1] < _LOWEST_OCCLUDED_FACE:
        return 0, 0, 0, 0
    cover = _COVERS[int(rng.random() * len(_COVERS))]

    def edge(nth: int) -> int:
        near, far = tallest[nth % 2], tallest[nth % 2 + 2]
        return min(max(int(near + rng.normal(cover[nth], 0.06) * (far - near)), 0), side)

    return edge(0), edge(1), edge(2), edge(3)
