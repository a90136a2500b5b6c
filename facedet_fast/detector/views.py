"""From the faces in turned or reduced views of an image to the faces in the image."""

from collections.abc import Sequence

import numpy as np

from facedet_fast.detections import Detections
from facedet_fast.images.reducing import Placement
from facedet_fast.ops.merge import merge_boxes

QUARTER_TURNS = range(4)  # anticlockwise, as in `np.rot90`
# A view may speak for a face if it has over this share of the best view's score. Views are searched
# down to that share of the threshold, so that no box depends on the threshold.
SPEAKER_SHARE = 0.5
_SAME_FACE_IOU = 0.35


def merge_turns(
    views: Sequence[Detections], width: int, height: int, threshold: float
) -> Detections:
    """Return each face once, from those found in an image after each of `QUARTER_TURNS`.

    A face has the best score of any view. Its box and landmarks are from the best view in which it
    is upright, where they are most exact.
    """
    turned = [_turned_back(views[turns], turns, width, height) for turns in QUARTER_TURNS]
    fields = zip(*(vars(view).values() for view in turned), strict=True)
    faces = Detections(*(None if parts[0] is None else np.concatenate(parts) for parts in fields))
    _, best_scores, groups = merge_boxes(faces.boxes, faces.scores, _SAME_FACE_IOU)
    is_upright = np.concatenate([_is_upright(view) for view in views])
    is_preferred = is_upright & (faces.scores > SPEAKER_SHARE * best_scores[groups])
    ranked = np.lexsort((-faces.scores, ~is_preferred, groups))
    speakers = faces[ranked[np.unique(groups[ranked], return_index=True)[1]]]
    merged = Detections(speakers.boxes, best_scores, speakers.landmarks)
    return merged[best_scores.astype(np.float64) > threshold]


def at_full_size(faces: Detections, placement: Placement) -> Detections:
    """Return the faces of a reduced picture in the pixels of the whole one."""
    origin = np.array(placement.origin, np.float32)
    corners = origin + placement.factor * faces.boxes.reshape(-1, 2, 2)
    corners = corners.clip(0, np.array([placement.width, placement.height], np.float32))
    landmarks = None if faces.landmarks is None else origin + placement.factor * faces.landmarks
    return Detections(corners.reshape(-1, 4), faces.scores, landmarks)


def _turned_back(faces: Detections, turns: int, width: int, height: int) -> Detections:
    def in_image(points: np.ndarray) -> np.ndarray:
        x, y = points[..., 0], points[..., 1]
        by_turns = (x, y), (width - y, x), (width - x, height - y), (y, height - x)
        return np.stack(by_turns[turns], axis=-1)

    corners = np.sort(in_image(faces.boxes.reshape(-1, 2, 2)), axis=1)
    landmarks = None if faces.landmarks is None else in_image(faces.landmarks)
    return Detections(corners.reshape(-1, 4), faces.scores, landmarks)


def _is_upright(faces: Detections) -> np.ndarray:
    """Whether the line from each face's eyes to its mouth is within 45 degrees of straight down."""
    if faces.landmarks is None:
        return np.ones(len(faces), bool)
    x, y = (faces.landmarks[:, 3:].mean(axis=1) - faces.landmarks[:, :2].mean(axis=1)).T
    return y > np.abs(x)
