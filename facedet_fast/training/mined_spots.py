"""The latest places where a single-stage network saw a false face."""

import numpy as np

from facedet_fast.training.mosaics import AFFINE, IS_MINED, NO_SPOTS, REGION, SCENE, STEP
from facedet_fast.training.working_set import WorkingSet

_POOL = 20_000


class MinedSpots:
    """`spots` [N,4] are the fields of `Spot`. It is replaced and never changed, for threads."""

    def __init__(self, working_set: WorkingSet) -> None:
        self._working_set = working_set
        self._is_fully_labelled = np.array([one.is_fully_labelled for one in working_set.scenes])
        self.spots = NO_SPOTS

    def add(self, tiles: np.ndarray, mosaics: np.ndarray, points: np.ndarray) -> None:
        """Keep one of the false faces at `points` [N,2] of those `mosaics` [N] from each tile.

        Not from a mined tile, or a face that the labels lack would stay in the pool for ever.
        """
        regions, at = tiles[mosaics, :, REGION], points[:, None]
        is_within = ((regions[..., :2] <= at) & (at < regions[..., 2:])).all(axis=2)
        point, nth = np.nonzero(is_within)
        _, first = np.unique(mosaics[point] * tiles.shape[1] + nth, return_index=True)
        rows, points = tiles[mosaics[point[first]], nth[first]], points[point[first]]
        affines, in_tile = rows[:, AFFINE].reshape(-1, 2, 3), points - rows[:, :2]
        in_scene = (affines[..., :2] * in_tile[:, None]).sum(axis=2) + affines[..., 2]
        found = np.column_stack([rows[:, SCENE], in_scene, rows[:, STEP]])
        is_new = (rows[:, IS_MINED] == 0) & self._is_fully_labelled[rows[:, SCENE].astype(int)]
        self.spots = np.concatenate([self.spots, found[is_new]])[-_POOL:]

    def keep_resident(self, spots: np.ndarray) -> None:
        """Hold only those of `spots` whose scenes are in memory."""
        self.spots = spots[self._working_set.resident[spots[:, 0].astype(int)]]
