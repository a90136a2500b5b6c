"""The mistakes that are most worth a look."""

from dataclasses import dataclass

import numpy as np

from facedet_fast.evaluation.outcomes import Outcomes
from facedet_fast.ops.iou import box_iou

WORST = 24


@dataclass(frozen=True)
class Mistake:
    photograph: int  # its position in the data set
    path: str
    box: list[float]
    score: float | None  # for a miss, that of the best detection on the face, if there is one
    iou: float  # with the nearest labelled face; for a miss, with the nearest detection kept


def worst_misses(
    outcomes: Outcomes, nearest: np.ndarray, paths: list[str], count: int = WORST
) -> list[Mistake]:
    """The tallest faces that were missed. `nearest` is from `nearest_faces`."""
    pool, mistakes = outcomes.pool, []
    spans = list(pool.spans())
    for face in _highest(pool.heights, outcomes.missed, count):
        index = int(pool.face_photographs[face])
        own, box = spans[index][0], pool.faces[face]
        scores = pool.scores[own][nearest[own] == face].tolist()
        kept = pool.boxes[own][outcomes.hits[own] | outcomes.false_alarms[own]]
        score = max(scores, default=None)
        mistakes.append(Mistake(index, paths[index], box.tolist(), score, _best_iou(box, kept)))
    return mistakes


def worst_false_alarms(outcomes: Outcomes, paths: list[str], count: int = WORST) -> list[Mistake]:
    """The false alarms that score highest."""
    pool, mistakes = outcomes.pool, []
    spans = list(pool.spans())
    for detection in pool.ranking[outcomes.false_alarms[pool.ranking]][:count]:
        index = int(pool.box_photographs[detection])
        box, score = pool.boxes[detection], float(pool.scores[detection])
        iou = _best_iou(box, pool.faces[spans[index][1]])
        mistakes.append(Mistake(index, paths[index], box.tolist(), score, iou))
    return mistakes


def _highest(values: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero(among)[np.argsort(-values[among], kind="stable")[:count]]


def _best_iou(box: np.ndarray, others: np.ndarray) -> float:
    return float(box_iou(box[None], others).max(initial=0))
