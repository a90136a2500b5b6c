"""Precision against recall, and the average precision (AP) of such a curve."""

import math
from dataclasses import dataclass

import numpy as np

from facedet_fast.evaluation.matching import HIT, SET_ASIDE, Pool

# Written as each convention computes them: the last bit decides whether a recall of 0.7 counts.
VOC_RECALLS = np.arange(11) / 10
COCO_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False)
class Curve:
    """Point i keeps the detections down to `scores[i]`: `kept[i]` of them, with `hits[i]` hits."""

    scores: np.ndarray
    kept: np.ndarray
    hits: np.ndarray
    faces: int

    @property
    def precision(self) -> np.ndarray:
        return self.hits / self.kept

    @property
    def recall(self) -> np.ndarray:
        return self.hits / max(self.faces, 1)

    def without_ties(self) -> "Curve":
        """Only the points that a threshold can reach: it cannot part equal scores."""
        last = np.diff(self.scores, append=-np.inf) != 0
        return Curve(self.scores[last], self.kept[last], self.hits[last], self.faces)


def precision_recall_curve(scores: np.ndarray, outcomes: np.ndarray, faces: int) -> Curve:
    """The curve of detections, best first: each a hit (1), a false alarm (0) or neither (-1)."""
    judged = outcomes != SET_ASIDE
    hits = np.cumsum(outcomes[judged] == HIT)
    return Curve(scores[judged], np.arange(1, len(hits) + 1), hits, faces)


def pooled_curve(pool: Pool, outcomes: np.ndarray, counted: np.ndarray) -> Curve:
    """The curve of a pool's detections, against the faces in the mask `counted`."""
    return precision_recall_curve(pool.ranked_scores, outcomes[pool.ranking], int(counted.sum()))


def all_point_ap(curve: Curve) -> float:
    """The area under the best precision at each recall or beyond. NaN if there are no faces."""
    recall, precision = _envelope(curve)
    return float((np.diff(recall, prepend=0) * precision).sum()) if curve.faces else math.nan


def sampled_ap(curve: Curve, recalls: np.ndarray = VOC_RECALLS) -> float:
    """The mean of the best precision at each of `recalls` or beyond. NaN if there are no faces."""
    recall, precision = _envelope(curve)
    sampled = np.append(precision, 0)[np.searchsorted(recall, recalls)]
    return float(sampled.mean()) if curve.faces else math.nan


def _envelope(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    rises = np.flatnonzero(np.diff(curve.hits, prepend=0))  # precision peaks only at a hit
    hits = curve.hits[rises]
    return hits / max(curve.faces, 1), np.maximum.accumulate((hits / curve.kept[rises])[::-1])[::-1]
