"""How far the detected landmarks are from the labelled ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.detections import Detections
from facedet_fast.ops.iou import match_boxes

# Under AP's 0.5, because landmark data sets often box only the points, and leave out the forehead.
MIN_LANDMARK_IOU = 0.3


@dataclass(frozen=True)
class LandmarkError:
    """Errors as a share of the distance between the eyes. NaN where no face was measured."""

    labelled_faces: int  # not ignored, and with both eyes labelled
    measured_faces: int  # those of them that were detected
    median: float
    mean: float


def landmark_errors(
    photographs: Sequence[Photograph],
    detections: Sequence[Detections],
    threshold: float | None = None,
) -> np.ndarray:
    """Measure the landmarks of each labelled face that was detected.

    A detection belongs to the face that it overlaps most, at an IoU of 0.3 or more, and a face is
    measured on the best-scoring of its detections. Ignored faces, and those without both eyes
    labelled, are left out.

    Args:
        photographs: the labels.
        detections: those of each photograph, as NumPy arrays.
        threshold: only detections that score above it count; by default, all.

    Returns:
        float64 [M]: for each measured face, the mean distance of its labelled points from the
        detected ones, over the distance between its labelled eyes.

    Raises:
        ValueError: if the two sequences differ in length.

    Example:
        >>> np.median(landmark_errors(photographs, detector([one.path for one in photographs])))
    """
    errors = [
        _errors(photograph, found, -np.inf if threshold is None else threshold)
        for photograph, found in zip(photographs, detections, strict=True)
    ]
    return np.concatenate([np.empty(0), *errors])


def summarise_landmarks(
    photographs: Sequence[Photograph], detections: Sequence[Detections], threshold: float | None
) -> LandmarkError | None:
    """Return the median and mean error, or None if the labels or the detections have no points."""
    labelled = sum(int(_measurable(one).sum()) for one in photographs)
    if not labelled or all(found.landmarks is None for found in detections):
        return None
    errors = landmark_errors(photographs, detections, threshold)
    if not len(errors):
        return LandmarkError(labelled, 0, np.nan, np.nan)
    return LandmarkError(labelled, len(errors), float(np.median(errors)), float(errors.mean()))


def _eye_distances(landmarks: np.ndarray) -> np.ndarray:
    return np.linalg.norm(landmarks[:, 0] - landmarks[:, 1], axis=-1)


def _measurable(photograph: Photograph) -> np.ndarray:
    if photograph.landmarks is None:
        return np.zeros_like(photograph.ignored)
    return (_eye_distances(photograph.landmarks) > 0) & ~photograph.ignored


def _errors(photograph: Photograph, found: Detections, threshold: float) -> np.ndarray:
    measurable = _measurable(photograph)
    if photograph.landmarks is None or found.landmarks is None or not measurable.any():
        return np.empty(0)
    scores, points = np.asarray(found.scores, float), np.asarray(found.landmarks, float)
    _, nearest, iou = match_boxes(np.asarray(found.boxes, float), photograph.boxes.astype(float))
    usable = (scores > threshold) & (iou >= MIN_LANDMARK_IOU) & measurable[nearest]
    usable &= np.isfinite(points).all(axis=(1, 2))
    ranking = np.argsort(-scores, kind="stable")
    ranking = ranking[usable[ranking]]
    faces, best = np.unique(nearest[ranking], return_index=True)
    labelled = photograph.landmarks[faces].astype(float)
    distances = np.linalg.norm(points[ranking[best]] - labelled, axis=-1)
    return np.nanmean(distances, axis=1) / _eye_distances(labelled)
