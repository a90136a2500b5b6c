"""Everything that `facedet-fast evaluate` reports, as data."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.detections import Detections
from facedet_fast.evaluation.coco import coco_ap
from facedet_fast.evaluation.curves import Curve, all_point_ap, pooled_curve, sampled_ap
from facedet_fast.evaluation.groups import (
    Group,
    Grouping,
    attribute_groupings,
    compare_groups,
    size_grouping,
)
from facedet_fast.evaluation.landmarks import LandmarkError, summarise_landmarks
from facedet_fast.evaluation.matching import Pool, judge, nearest_faces, pool_detections
from facedet_fast.evaluation.mistakes import Mistake, worst_false_alarms, worst_misses
from facedet_fast.evaluation.outcomes import excuse_ignored_regions, outcomes_at
from facedet_fast.evaluation.thresholds import (
    OperatingPoint,
    operating_point,
    threshold_for_best_f1,
    threshold_for_precision,
    threshold_for_recall,
)
from facedet_fast.evaluation.wider import HEIGHTS, height_levels, wider_ap

HIGH_PRECISION = 0.95
_CURVE_POINTS = 200


@dataclass(frozen=True)
class AveragePrecision:
    voc_11_point: float
    all_point: float
    coco: dict[str, float]
    wider: dict[str, float] | None  # with the official lists
    by_min_height: dict[int, float]  # WIDER's protocol, on the faces at least that high


@dataclass(frozen=True)
class Thresholds:
    """The operating points for three aims. None where no threshold meets one."""

    best_f1: OperatingPoint | None
    requested_precision: float
    for_precision: OperatingPoint | None
    requested_recall: float
    for_recall: OperatingPoint | None


@dataclass(frozen=True)
class Evaluation(OperatingPoint):
    """AP and the curve use every detection, and all the rest those above `threshold`."""

    photographs: int
    photographs_without_detections: int
    faces: int
    ignored_faces: int
    detections: int
    lowest_score: float | None
    ap: AveragePrecision
    landmarks: LandmarkError | None  # None unless both the labels and the detections have them
    thresholds: Thresholds
    by_height: list[Group]
    groups: dict[str, list[Group]]
    worst_misses: list[Mistake]
    worst_false_alarms: list[Mistake]
    curve: dict[str, list[float]]  # score, precision and recall, at up to 200 points


def evaluate(
    photographs: Sequence[Photograph],
    detections: Sequence[Detections],
    *,
    threshold: float | None = None,
    groupings: Sequence[Grouping] = (),
    official_lists: Mapping[str, np.ndarray] | None = None,
    precision: float | None = None,
    recall: float | None = None,
) -> Evaluation:
    """Score the `detections` of each of `photographs`.

    Args:
        threshold: counts and groups use the detections that score above it; by default, all.
        groupings: from `read_groups`. The labels' own attributes are always reported.
        official_lists: from `read_official_lists`, for WIDER's easy, medium and hard AP.
        precision: find the threshold that gives it; 0.95 by default.
        recall: find the threshold that gives it; by default, 95% of the most that any does.
    """
    pool = pool_detections(photographs, detections)
    nearest, counted = nearest_faces(pool), ~pool.ignored
    strict = judge(nearest, counted)
    lenient = excuse_ignored_regions(pool, strict)
    curve = pooled_curve(pool, lenient, counted).without_ties()
    outcomes = outcomes_at(pool, nearest, lenient, threshold)
    groups: dict[str, list[Group]] = {}
    for grouping in (*attribute_groupings(photographs), *groupings):
        name = grouping.attribute
        while name in groups:
            name += " (again)"
        groups[name] = compare_groups(outcomes, grouping)
    # A file name need not be valid Unicode.
    paths = [os.fsencode(one.path).decode(errors="replace") for one in photographs]
    return Evaluation(
        **vars(operating_point(curve, threshold)),
        photographs=len(photographs),
        photographs_without_detections=sum(len(found) == 0 for found in detections),
        faces=curve.faces,
        ignored_faces=int(pool.ignored.sum()),
        detections=len(pool.scores),
        lowest_score=float(pool.scores.min()) if len(pool.scores) else None,
        ap=_average_precision(pool, pooled_curve(pool, strict, counted), official_lists or {}),
        landmarks=summarise_landmarks(photographs, detections, threshold),
        thresholds=_thresholds(curve, precision, recall),
        by_height=compare_groups(outcomes, size_grouping(pool)),
        groups=groups,
        worst_misses=worst_misses(outcomes, nearest, paths),
        worst_false_alarms=worst_false_alarms(outcomes, paths),
        curve=_outline(curve),
    )


def _average_precision(pool: Pool, voc: Curve, lists: Mapping[str, np.ndarray]) -> AveragePrecision:
    wider = wider_ap(pool, [*height_levels(pool), *lists.values()])
    return AveragePrecision(
        voc_11_point=sampled_ap(voc),
        all_point=all_point_ap(voc),
        coco=coco_ap(pool),
        wider=dict(zip(lists, wider[len(HEIGHTS) :], strict=True)) or None,
        by_min_height=dict(zip(HEIGHTS, wider, strict=False)),
    )


def _thresholds(curve: Curve, precision: float | None, recall: float | None) -> Thresholds:
    if precision is None:
        precision = HIGH_PRECISION
    if recall is None:
        recall = math.floor(95 * curve.recall.max(initial=0)) / 100
    return Thresholds(
        threshold_for_best_f1(curve),
        precision,
        threshold_for_precision(curve, precision),
        recall,
        threshold_for_recall(curve, recall),
    )


def _outline(curve: Curve) -> dict[str, list[float]]:
    """Points spread evenly along the curve's length, so that its steep end is drawn too."""
    columns = {"score": curve.scores, "precision": curve.precision, "recall": curve.recall}
    length = curve.recall + np.abs(np.diff(columns["precision"], prepend=1)).cumsum()
    steps = np.linspace(0, length.max(initial=0), _CURVE_POINTS if len(length) else 0)
    chosen = np.unique(np.searchsorted(length, steps))
    return {name: values[chosen].tolist() for name, values in columns.items()}
