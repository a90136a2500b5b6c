"""Training pictures tiled from several photographs, so that every step sees many faces."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facedet_fast.training.colours import SAME_COLOUR, random_colours
from facedet_fast.training.faces import BOX, faces_in_tile, heights_of
from facedet_fast.training.scenes import view_of
from facedet_fast.training.spots import Spot, Spots
from facedet_fast.training.warp import GREY
from facedet_fast.training.working_set import WorkingSet

# Every remainder of the coarsest stride, because each puts the padding somewhere else.
SIDES = range(368, 400, 4)
# Drawn from evenly: a tenth of the mosaics are one tile, and half are nine.
_TILES_ACROSS = (1, 2, 2, 2, 2, 3, 3, 3, 3, 3)
# The other tiles show any part of any photograph.
_FACE_SHARE, _MINED_SHARE = 0.62, 0.16
# Changing every tile costs so small a network accuracy on plain photographs.
_RECOLOURED_SHARE, _OCCLUDED_SHARE = 0.5, 0.1
_UPRIGHT_SHARE, _STRONG_TILT_SHARE = 0.5, 0.08
_TILT_DEGREES, _STRONG_TILT_DEGREES = 9, 35
_UPSIDE_DOWN_SHARE, _ANY_ANGLE_SHARE = 0.04, 0.03
# Of the tiles around a face: these show little but the face, with grey beyond.
_THUMBNAIL_SHARE, _THUMBNAIL_HEIGHT = 0.08, 20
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


class Tile(NamedTuple):
    region: tuple[int, int, int, int]  # xyxy in the mosaic
    spot: Spot
    affine: np.ndarray  # from the tile's pixels to the scene's
    mined: bool


class Mosaic(NamedTuple):
    faces: np.ndarray  # a table as in faces.py
    tiles: list[Tile]


class Mosaics:
    """Draws mosaics that are cropped, scaled, turned, mirrored, recoloured and occluded."""

    def __init__(self, working_set: WorkingSet) -> None:
        self._scenes = working_set.scenes
        self.spots = Spots(working_set)
        self._noise = np.random.default_rng(0).standard_normal((2 * SIDES.stop,) * 2, np.float32)

    def draw(
        self, rng: np.random.Generator, words: np.ndarray, mined: Sequence[Spot] = ()
    ) -> Mosaic:
        """Paint a mosaic into the RGBX `words` [side,side]. Some tiles return to `mined` spots."""
        regions = _regions(rng, len(words))
        faces, tiles = [], []
        for region, colour in zip(regions, random_colours(rng, len(regions)), strict=True):
            tile = self._choose_tile(rng, region, mined, alone=len(regions) == 1)
            if tile.region != region:
                _part(words, region)[:] = GREY
            out = _part(words, tile.region)
            scene = self._scenes[tile.spot.scene]
            blur = _uniform(rng, 0, 0.6) if rng.random() < 0.9 else _uniform(rng, 1, 2)
            if rng.random() >= _RECOLOURED_SHARE:
                colour = SAME_COLOUR
            scene.render(out, tile.affine, blur, colour, *self._random_noise(rng))
            seen = faces_in_tile(scene.faces, tile.affine, tile.region)
            if len(seen) and rng.random() < _OCCLUDED_SHARE:
                self._occlude(rng, words, seen[heights_of(seen).argmax(), BOX], colour)
            faces.append(seen)
            tiles.append(tile)
        return Mosaic(np.concatenate(faces), tiles)

    def _choose_tile(
        self,
        rng: np.random.Generator,
        region: tuple[int, int, int, int],
        mined: Sequence[Spot],
        alone: bool,
    ) -> Tile:
        width, height = region[2] - region[0], region[3] - region[1]
        choice = rng.random()
        is_mined = _FACE_SHARE <= choice < _FACE_SHARE + _MINED_SHARE and len(mined) > 0
        if choice < _FACE_SHARE:
            spot, size = self.spots.on_face(rng, min(width, height), alone)
            if choice < _FACE_SHARE * _THUMBNAIL_SHARE and size[1] >= _THUMBNAIL_HEIGHT:
                return _thumbnail(rng, region, spot, size)
            angle = _random_tilt(rng)
        elif is_mined:
            # It is hard only as it was found; changed further, it becomes easy.
            spot, angle = mined[int(rng.random() * len(mined))], rng.normal(0, 0.06)
        else:
            spot, angle = self.spots.anywhere(rng), _random_tilt(rng)
        stretch, mirror = math.exp(rng.normal(0, 0.06)), 1 if rng.random() < 0.5 else -1
        scene_width, scene_height = self._scenes[spot.scene].size
        across = _place(rng, spot.x / spot.step, scene_width / spot.step, width)
        down = _place(rng, spot.y / spot.step, scene_height / spot.step, height)
        at = across if mirror > 0 else width - across, down
        steps = mirror * spot.step * stretch, spot.step / stretch
        return Tile(region, spot, view_of((spot.x, spot.y), at, steps, angle), is_mined)

    def _random_noise(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        top, left = int(rng.random() * SIDES.stop), int(rng.random() * SIDES.stop)
        strength = 0.0 if rng.random() < 0.5 else min(rng.exponential(3), 12.0)
        return self._noise[top:, left:], strength

    def _occlude(
        self, rng: np.random.Generator, words: np.ndarray, box: np.ndarray, colour: np.ndarray
    ) -> None:
        if box[3] - box[1] < 24:
            return
        cover = (_COVERS[rng.integers(len(_COVERS))] + rng.normal(0, 0.06, 4)).reshape(2, 2)
        corners = (box[:2] + cover * (box[2:] - box[:2])).clip(0, len(words)).astype(int)
        covered = words[corners[0, 1] : corners[1, 1], corners[0, 0] : corners[1, 0]]
        spot = self.spots.anywhere(rng)
        # Enlarged and upside down, so that the cover brings no face of its own.
        affine = view_of((spot.x, spot.y), (0, 0), (0.4, 0.4), math.pi)
        self._scenes[spot.scene].render(covered, affine, colour=colour)


def _part(words: np.ndarray, region: tuple[int, int, int, int]) -> np.ndarray:
    left, top, right, bottom = region
    return words[top:bottom, left:right]


def _thumbnail(
    rng: np.random.Generator,
    region: tuple[int, int, int, int],
    spot: Spot,
    size: tuple[float, float],
) -> Tile:
    """A tile that a face of that `size` nearly fills, in one of the corners of `region`."""
    left, top, right, bottom = region
    # Up to that which makes a bare face box square.
    widening = 1.0 if rng.random() < 0.6 else _uniform(rng, 1, 1.4)
    margin = 1 + rng.random() ** 2
    width = min(math.ceil(size[0] * widening * margin * _uniform(rng, 1, 1.2)), right - left)
    height = min(math.ceil(size[1] * margin), bottom - top)
    left = left if rng.random() < 0.5 else right - width
    top = top if rng.random() < 0.5 else bottom - height
    mirror = 1 if rng.random() < 0.5 else -1
    steps = mirror * spot.step / widening, spot.step
    affine = view_of((spot.x, spot.y), (width / 2, height / 2), steps)
    return Tile((left, top, left + width, top + height), spot, affine, mined=False)


def _regions(rng: np.random.Generator, side: int) -> list[tuple[int, int, int, int]]:
    count = _TILES_ACROSS[int(rng.random() * len(_TILES_ACROSS))]

    def spans() -> itertools.pairwise:
        cuts = [int((nth + _uniform(rng, -0.2, 0.2)) * side / count) for nth in range(1, count)]
        return itertools.pairwise([0, *cuts, side])

    return [(left, top, right, bottom) for top, bottom in spans() for left, right in spans()]


def _place(rng: np.random.Generator, position: float, extent: float, room: int) -> float:
    """Where in a tile to show `position` of a picture: near the middle, with little grey."""
    start = position - _uniform(rng, 0.22, 0.78) * room
    low, high = sorted([0, extent - room])
    return position - min(max(start, low), high)


def _random_tilt(rng: np.random.Generator) -> float:
    choice = rng.random()
    if choice < _UPRIGHT_SHARE:
        return 0.0
    if choice < _UPRIGHT_SHARE + _ANY_ANGLE_SHARE:
        return _uniform(rng, -math.pi, math.pi)
    if choice < _UPRIGHT_SHARE + _ANY_ANGLE_SHARE + _UPSIDE_DOWN_SHARE:
        return math.radians(rng.normal(180, _TILT_DEGREES))
    spread = _STRONG_TILT_DEGREES if choice > 1 - _STRONG_TILT_SHARE else _TILT_DEGREES
    return math.radians(rng.normal(0, spread))


def _uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Several times quicker than `rng.uniform` for one number."""
    return low + (high - low) * rng.random()
