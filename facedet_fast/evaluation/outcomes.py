"""What became of each face and each detection at one score threshold."""

import math
from dataclasses import dataclass

import numpy as np

from facedet_fast.evaluation.matching import (
    FALSE_ALARM,
    HIT,
    MIN_IOU,
    SET_ASIDE,
    Pool,
    share_inside,
)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Masks over a pool's faces and detections. An ignored face is neither found nor missed."""

    pool: Pool
    found: np.ndarray
    missed: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray


def excuse_ignored_regions(pool: Pool, outcomes: np.ndarray) -> np.ndarray:
    """Set aside the false alarms that lie mostly inside an ignored region, such as a crowd."""
    excused = outcomes.copy()
    for boxes, faces in pool.spans():
        if pool.ignored[faces].any():
            shares = share_inside(pool.boxes[boxes], pool.faces[faces][pool.ignored[faces]])
            inside = (shares >= MIN_IOU).any(axis=1)
            excused[boxes][inside & (outcomes[boxes] == FALSE_ALARM)] = SET_ASIDE
    return excused


def outcomes_at(
    pool: Pool, nearest: np.ndarray, outcomes: np.ndarray, threshold: float | None
) -> Outcomes:
    """Keep the detections that score above `threshold`, or all of them."""
    kept = pool.scores > (-math.inf if threshold is None else threshold)
    hits = kept & (outcomes == HIT)
    found = np.zeros(len(pool.faces), bool)
    found[nearest[hits]] = True
    return Outcomes(pool, found, ~found & ~pool.ignored, hits, kept & (outcomes == FALSE_ALARM))
