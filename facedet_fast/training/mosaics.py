"""Training pictures tiled from several photographs, so that every step sees many faces."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facedet_fast.compiling import cached_njit
from facedet_fast.training.colours import random_colours
from facedet_fast.training.scenes import Scene, view_of

# Every remainder of the coarsest stride, because each puts the padding somewhere else.
SIDES = range(368, 400, 4)
_TILES_ACROSS, _TILES_ACROSS_SHARES = (1, 2, 3), (0.1, 0.4, 0.5)
# The other tiles show any part of any photograph.
_FACE_SHARE, _MINED_SHARE = 0.62, 0.16
_LOWEST_FACE, _HIGHEST_FACE = 10, 200
# Faces below this height are drawn less often, or the blurred faces of crowds would dominate.
_FULL_WEIGHT_HEIGHT = 64
_OCCLUDED_SHARE = 0.2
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


class Spot(NamedTuple):
    """A point of a scene, and how many of its pixels one pixel of a tile spans."""

    scene: int
    x: float
    y: float
    step: float


class Tile(NamedTuple):
    region: tuple[int, int, int, int]  # xyxy in the mosaic
    spot: Spot
    affine: np.ndarray  # from the tile's pixels to the scene's
    mined: bool


@dataclass(frozen=True)
class Mosaic:
    words: np.ndarray  # RGBX [side,side]
    faces: np.ndarray  # float32 [N,5]: xyxy, and 1 if the face is ignored
    tiles: list[Tile]


class Mosaics:
    """Draws mosaics that are cropped, scaled, turned, mirrored, recoloured and occluded."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        self._scenes = scenes
        faces, weights = [], []
        for index, scene in enumerate(scenes):
            boxes = scene.boxes[~scene.ignored]
            boxes = boxes[boxes[:, 3] - boxes[:, 1] >= 0.7 * _LOWEST_FACE]
            weight = np.minimum((boxes[:, 3] - boxes[:, 1]) / _FULL_WEIGHT_HEIGHT, 1)
            faces += [(index, *box) for box in boxes.tolist()]
            # A tile of a crowd shows its face's neighbours too.
            weights.append(weight / max(weight.sum(), 1) ** 0.35)
        if not faces:
            raise ValueError("the training photographs have no valid face at least 7 px high")
        self._faces = faces
        self._cumulative_weights = np.concatenate(weights).cumsum(dtype=np.float64)
        self._noise = np.random.default_rng(0).standard_normal((2 * SIDES.stop,) * 2, np.float32)

    def draw(self, rng: np.random.Generator, side: int, mined: Sequence[Spot] = ()) -> Mosaic:
        """Return a new mosaic. Some of its tiles return to the `mined` spots."""
        words = np.empty((side, side), np.uint32)
        regions = _regions(rng, side)
        faces, tiles = [], []
        for region, colour in zip(regions, random_colours(rng, len(regions)), strict=True):
            left, top, right, bottom = region
            out = words[top:bottom, left:right]
            tile = self._choose_tile(rng, region, mined)
            scene = self._scenes[tile.spot.scene]
            blur = rng.uniform(0, 0.6) if rng.random() < 0.9 else rng.uniform(1, 2)
            scene.render(out, tile.affine, blur, colour, self._random_noise(rng, out.shape))
            seen = _faces_in_tile(scene.boxes, scene.ignored, tile.affine, region)
            if len(seen) and rng.random() < _OCCLUDED_SHARE:
                self._occlude(rng, words, seen[np.argmax(seen[:, 3] - seen[:, 1]), :4], colour)
            faces.append(seen)
            tiles.append(tile)
        return Mosaic(words, np.concatenate(faces), tiles)

    def _choose_tile(
        self, rng: np.random.Generator, region: tuple[int, int, int, int], mined: Sequence[Spot]
    ) -> Tile:
        size = region[2] - region[0], region[3] - region[1]
        choice = rng.random()
        is_mined = _FACE_SHARE <= choice < _FACE_SHARE + _MINED_SHARE and len(mined) > 0
        if choice < _FACE_SHARE:
            spot, angle = self._face_spot(rng, min(size)), _random_tilt(rng)
        elif is_mined:
            # It is hard only as it was found; changed further, it becomes easy.
            spot, angle = mined[int(rng.integers(len(mined)))], rng.normal(0, 0.06)
        else:
            spot, angle = self._any_spot(rng), _random_tilt(rng)
        stretch, mirror = math.exp(rng.normal(0, 0.06)), 1 if rng.random() < 0.5 else -1
        scene_size = self._scenes[spot.scene].size
        across, down = (
            _place(rng, position / spot.step, extent / spot.step, room)
            for position, extent, room in zip((spot.x, spot.y), scene_size, size, strict=True)
        )
        at = across if mirror > 0 else size[0] - across, down
        steps = mirror * spot.step * stretch, spot.step / stretch
        return Tile(region, spot, view_of((spot.x, spot.y), at, steps, angle), is_mined)

    def _face_spot(self, rng: np.random.Generator, room: int) -> Spot:
        weights = self._cumulative_weights
        scene, x1, y1, x2, y2 = self._faces[weights.searchsorted(rng.random() * weights[-1])]
        height = y2 - y1
        highest = min(2 * height, 0.8 * room, _HIGHEST_FACE)
        lowest = min(max(0.4 * height, _LOWEST_FACE), 26)
        if room in SIDES and height > _FULL_WEIGHT_HEIGHT:
            # Also faces too large for the network, whose parts must not pass for faces.
            lowest, highest = _FULL_WEIGHT_HEIGHT, min(3 * height, 2.5 * _HIGHEST_FACE)
        shown = _log_uniform(rng, lowest, highest)
        return Spot(scene, (x1 + x2) / 2, (y1 + y2) / 2, height / shown)

    def _any_spot(self, rng: np.random.Generator) -> Spot:
        scene = int(rng.integers(len(self._scenes)))
        width, height = self._scenes[scene].size
        step = _log_uniform(rng, 0.5, max(min(width, height) / 150, 1))
        return Spot(scene, rng.random() * width, rng.random() * height, step)

    def _random_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        top, left = rng.integers(SIDES.stop, size=2)
        strength = 0.0 if rng.random() < 0.5 else min(rng.exponential(3), 12)
        return self._noise[top : top + shape[0], left : left + shape[1]] * np.float32(strength)

    def _occlude(
        self, rng: np.random.Generator, words: np.ndarray, face: np.ndarray, colour: np.ndarray
    ) -> None:
        if face[3] - face[1] < 24:
            return
        cover = (_COVERS[rng.integers(len(_COVERS))] + rng.normal(0, 0.06, 4)).reshape(2, 2)
        corners = (face[:2] + cover * (face[2:] - face[:2])).clip(0, len(words)).astype(int)
        covered = words[corners[0, 1] : corners[1, 1], corners[0, 0] : corners[1, 0]]
        spot = self._any_spot(rng)
        # Enlarged and upside down, so that the cover brings no face of its own.
        affine = view_of((spot.x, spot.y), (0, 0), (0.4, 0.4), math.pi)
        self._scenes[spot.scene].render(covered, affine, colour=colour)


def _regions(rng: np.random.Generator, side: int) -> list[tuple[int, int, int, int]]:
    count = rng.choice(_TILES_ACROSS, p=_TILES_ACROSS_SHARES)

    def spans() -> itertools.pairwise:
        cuts = (np.arange(1, count) + rng.uniform(-0.2, 0.2, count - 1)) * (side / count)
        return itertools.pairwise([0, *cuts.astype(int).tolist(), side])

    return [(left, top, right, bottom) for top, bottom in spans() for left, right in spans()]


def _place(rng: np.random.Generator, position: float, extent: float, room: int) -> float:
    """Where in a tile to show `position` of a picture: near the middle, with little grey."""
    start = position - rng.uniform(0.22, 0.78) * room
    low, high = sorted([0, extent - room])
    return position - min(max(start, low), high)


def _random_tilt(rng: np.random.Generator) -> float:
    choice = rng.random()
    if choice < 0.35:
        return 0.0
    return math.radians(rng.normal(0, 9 if choice < 0.87 else 35))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


@cached_njit()
def _faces_in_tile(
    boxes: np.ndarray, ignored: np.ndarray, affine: np.ndarray, region: tuple[int, int, int, int]
) -> np.ndarray:
    """Move a scene's boxes with its pixels. A face that the tile mostly cuts off is ignored."""
    left, top, right, bottom = region
    (a, b, c), (d, e, f) = affine[0], affine[1]
    determinant = a * e - b * d
    faces = np.empty((len(boxes), 5), np.float32)
    count = 0
    for i, (x1, y1, x2, y2) in enumerate(boxes):
        u, v, width, height = (x1 + x2) / 2 - c, (y1 + y2) / 2 - f, x2 - x1, y2 - y1
        x, y = left + (e * u - b * v) / determinant, top + (a * v - d * u) / determinant
        # The bounds of the turned ellipse: those of the turned box would be too wide.
        reach_x = math.hypot(e * width, b * height) / abs(2 * determinant)
        reach_y = math.hypot(d * width, a * height) / abs(2 * determinant)
        x1, x2 = max(x - reach_x, left), min(x + reach_x, right)
        y1, y2 = max(y - reach_y, top), min(y + reach_y, bottom)
        if x2 > x1 and y2 > y1:
            cut_off = (x2 - x1) * (y2 - y1) < 0.55 * 4 * reach_x * reach_y
            faces[count] = x1, y1, x2, y2, 1.0 if ignored[i] or cut_off else 0.0
            count += 1
    return faces[:count]
