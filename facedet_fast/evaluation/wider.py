"""AP by WIDER FACE's protocol, which scores the same detections against several lists of faces."""

from collections.abc import Iterable, Sequence

import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.detections import Detections
from facedet_fast.evaluation.curves import all_point_ap, pooled_curve
from facedet_fast.evaluation.matching import Pool, judge, nearest_faces, pool_detections

HEIGHTS = (50, 30, 10)
AP_THRESHOLD = 0.02  # AP needs the doubtful detections too; published WIDER figures use this floor


def wider_ap(pool: Pool, levels: Iterable[np.ndarray]) -> list[float]:
    """The AP for each level, a mask of the pool's faces. NaN for a level without faces."""
    nearest = nearest_faces(pool, inclusive=True)
    return [
        all_point_ap(pooled_curve(pool, judge(nearest, counted), counted).without_ties())
        for counted in levels
    ]


def height_levels(pool: Pool, heights: Sequence[float] = HEIGHTS) -> list[np.ndarray]:
    """For each height, a mask of the faces that are at least that high, and not ignored."""
    return [~pool.ignored & (pool.heights >= height) for height in heights]


def ap_by_height(
    photographs: Sequence[Photograph],
    detections: Sequence[Detections],
    heights: Sequence[float] = HEIGHTS,
) -> list[float]:
    """AP by WIDER's protocol for the faces of at least each height. NaN where there are none.

    The default heights come near the official easy, medium and hard lists, but are not them.
    """
    pool = pool_detections(photographs, detections)
    return wider_ap(pool, height_levels(pool, heights))
