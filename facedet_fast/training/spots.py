"""Where in the photographs a mosaic's tiles look, and at what scale."""

from typing import NamedTuple

import numba
import numpy as np

from facedet_fast.training.faces import BOX, CHANCE, heights_of
from facedet_fast.training.working_set import WorkingSet

_LOWEST_FACE, _HIGHEST_FACE = 10.0, 200.0
_LOWEST_LABELLED_FACE = 7
# Faces below this height are drawn less often, or the blurred faces of crowds would dominate.
_FULL_WEIGHT_HEIGHT = 64.0
# A tile of a crowd shows its face's neighbours too, so this power damps a photograph's weight.
_CROWD_DAMPING = 0.35


class Spot(NamedTuple):
    """A point of a scene, and how many of its pixels one pixel of a tile spans."""

    scene: int
    x: float
    y: float
    step: float


class Spots(NamedTuple):
    """What spots are drawn from. The bounds are running sums of each one's chance."""

    boxes: np.ndarray
    box_scenes: np.ndarray
    box_bounds: np.ndarray
    scene_sizes: np.ndarray
    scene_bounds: np.ndarray


class SpotWeights:
    """Weighs the faces and scenes that are in memory, giving each data set its share."""

    def __init__(self, working_set: WorkingSet) -> None:
        self._working_set = working_set
        boxes, weights = [], []
        for scene in working_set.scenes:
            faces = scene.faces[heights_of(scene.faces) >= _LOWEST_LABELLED_FACE]
            weight = np.minimum(heights_of(faces) / _FULL_WEIGHT_HEIGHT, 1) * faces[:, CHANCE]
            boxes.append(faces[:, BOX])
            weights.append(weight / max(weight.sum(), 1) ** _CROWD_DAMPING)
        self._boxes, self._weights = np.concatenate(boxes, dtype=float), np.concatenate(weights)
        self._box_scenes = np.repeat(np.arange(len(boxes)), [len(part) for part in boxes])
        self._sizes = np.array([scene.size for scene in working_set.scenes], float)
        if not self._weights.any():
            raise ValueError(
                "the training photographs have no valid face at least "
                f"{_LOWEST_LABELLED_FACE} px high"
            )

    def spots(self) -> Spots:
        """Return the spots of the working set as it stands."""
        every_scene = np.arange(len(self._sizes))
        box_bounds = self._cumulative(self._weights, self._box_scenes)
        scene_bounds = self._cumulative(np.ones(len(every_scene)), every_scene)
        return Spots(self._boxes, self._box_scenes, box_bounds, self._sizes, scene_bounds)

    def _cumulative(self, weights: np.ndarray, scenes: np.ndarray) -> np.ndarray:
        """Sum the `weights` of things in resident `scenes`, scaled to their data sets' shares."""
        working_set = self._working_set
        weights, data_sets = weights * working_set.resident[scenes], working_set.data_set_of[scenes]
        totals = np.bincount(data_sets, weights, len(working_set.shares))
        return np.cumsum(weights * (working_set.shares / totals.clip(1e-9))[data_sets])


@numba.njit
def spot_on_face(
    spots: Spots, rng: np.random.Generator, room: int, alone: bool
) -> tuple[Spot, tuple[float, float]]:
    """Return a face's centre, and its width and height in the tile.

    The tile has `room` pixels a side, and may be `alone` in its mosaic.
    """
    if not spots.box_bounds[-1]:
        return spot_anywhere(spots, rng), (0.0, 0.0)
    nth = _draw(rng, spots.box_bounds)
    x1, y1, x2, y2 = spots.boxes[nth]
    height = y2 - y1
    highest = min(2 * height, 0.8 * room, _HIGHEST_FACE)
    lowest = min(max(0.4 * height, _LOWEST_FACE), 26.0)
    if alone and height > _FULL_WEIGHT_HEIGHT:
        # Also faces too large for the network, whose parts must not pass for faces.
        lowest, highest = _FULL_WEIGHT_HEIGHT, min(3 * height, 2.5 * _HIGHEST_FACE)
    shown = _log_uniform(rng, lowest, highest)
    spot = Spot(spots.box_scenes[nth], (x1 + x2) / 2, (y1 + y2) / 2, height / shown)
    return spot, ((x2 - x1) / spot.step, shown)


@numba.njit
def spot_anywhere(spots: Spots, rng: np.random.Generator) -> Spot:
    """Return any point of any scene."""
    scene = _draw(rng, spots.scene_bounds)
    width, height = spots.scene_sizes[scene]
    step = _log_uniform(rng, 0.5, max(min(width, height) / 150, 1.0))
    return Spot(scene, rng.random() * width, rng.random() * height, step)


@numba.njit
def _draw(rng: np.random.Generator, bounds: np.ndarray) -> int:
    return int(np.searchsorted(bounds, rng.random() * bounds[-1], side="right"))


@numba.njit
def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()
