"""Choosing a score threshold on a precision-recall curve."""

import math
from dataclasses import dataclass

import numpy as np

from facedet_fast.evaluation.curves import Curve


@dataclass(frozen=True)
class OperatingPoint:
    """The result of keeping the detections that score above `threshold`. NaN is undefined."""

    threshold: float | None  # None keeps them all
    precision: float
    recall: float
    f1: float
    hits: int
    misses: int
    false_alarms: int


def operating_point(curve: Curve, threshold: float | None) -> OperatingPoint:
    """Precision, recall and counts at `threshold`."""
    points = len(curve.scores) if threshold is None else int((curve.scores > threshold).sum())
    hits, kept = (int(curve.hits[points - 1]), int(curve.kept[points - 1])) if points else (0, 0)
    return OperatingPoint(
        threshold,
        precision=hits / kept if kept else math.nan,
        recall=hits / curve.faces if curve.faces else math.nan,
        f1=2 * hits / (kept + curve.faces) if kept + curve.faces else math.nan,
        hits=hits,
        misses=curve.faces - hits,
        false_alarms=kept - hits,
    )


def threshold_for_precision(curve: Curve, precision: float) -> OperatingPoint | None:
    """The point that finds the most faces with at least this precision, if any has it."""
    curve = curve.without_ties()
    return _best(curve, curve.hits * (curve.precision >= precision))


def threshold_for_recall(curve: Curve, recall: float) -> OperatingPoint | None:
    """The highest threshold with at least this recall, if any has it."""
    curve = curve.without_ties()
    return _best(curve, (curve.recall >= recall) & (curve.hits > 0))


def threshold_for_best_f1(curve: Curve) -> OperatingPoint | None:
    """The point with the highest F1, if any face is found."""
    curve = curve.without_ties()
    return _best(curve, curve.hits / (curve.kept + curve.faces))


def _best(curve: Curve, merit: np.ndarray) -> OperatingPoint | None:
    if not merit.any():
        return None
    index = int(merit.argmax())
    kept, *dropped = curve.scores[index : index + 2].tolist()
    return operating_point(curve, _short_between(dropped[0] if dropped else kept - 1e-3, kept))


def _short_between(low: float, high: float) -> float:
    """A number that can be typed back as `--threshold`, and keeps `high` but not `low`."""
    rounded = (round((low + high) / 2, digits) for digits in range(1, 17))
    return next((value for value in rounded if low < value < high), low)
