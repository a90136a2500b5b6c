"""COCO's AP for one class, as pycocotools computes it. Ignored faces are its crowd regions."""

import numpy as np

from facedet_fast.compiling import compiled
from facedet_fast.evaluation.curves import COCO_RECALLS, precision_recall_curve, sampled_ap
from facedet_fast.evaluation.matching import (
    FALSE_ALARM,
    HIT,
    SET_ASIDE,
    Pool,
    areas,
    share_inside,
)
from facedet_fast.ops.iou import box_iou

MAX_DETECTIONS = 100  # a photograph
_FIGURES = "ap", "ap50", "ap75", "small", "medium", "large"
_MIN_IOUS = np.linspace(0.5, 0.95, 10)
_AREAS = (0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)  # all, small to large


def coco_ap(pool: Pool) -> dict[str, float]:
    """The first six figures of COCO's summary. NaN for a size without faces.

    `ap` is the mean over IoUs of 0.5 to 0.95, as are `small`, `medium` and `large`.
    """
    place = np.arange(len(pool.scores)) - pool.box_starts[pool.box_photographs]
    ranked = pool.ranking[place[pool.ranking] < MAX_DETECTIONS]
    scores, box_areas, face_areas = (
        pool.scores[ranked],
        areas(pool.boxes[ranked]),
        areas(pool.faces),
    )
    boxes, faces, ious = _close_pairs(pool)
    reached = (1 << np.searchsorted(_MIN_IOUS, ious, side="right")) - 1
    bits = (1 << np.arange(len(_MIN_IOUS), dtype=np.int16))[:, None]
    table = []
    for low, high in _AREAS:
        counted = (face_areas >= low) & (face_areas <= high) & ~pool.ignored
        # A box prefers a face that counts, then a higher IoU, then the later face.
        order = np.lexsort((-faces, -ious, ~counted[faces], boxes))
        hit, matched = np.zeros((2, len(pool.scores)), np.int16)
        _match(boxes[order], faces[order], reached[order], counted, pool.ignored, hit, matched)
        aside = ((matched[ranked] & bits) != 0) | (box_areas < low) | (box_areas > high)
        outcomes = np.where(hit[ranked] & bits, HIT, np.where(aside, SET_ASIDE, FALSE_ALARM))
        curves = (precision_recall_curve(scores, row, int(counted.sum())) for row in outcomes)
        table.append([sampled_ap(curve, COCO_RECALLS) for curve in curves])
    overall, *sizes = np.mean(table, axis=1).tolist()
    return dict(zip(_FIGURES, [overall, table[0][0], table[0][5], *sizes], strict=True))


def _close_pairs(pool: Pool) -> list[np.ndarray]:
    """The detection, the face and the IoU of every pair that could match."""
    pairs = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for own, faces in pool.spans():
        boxes, crowds = pool.boxes[own][:MAX_DETECTIONS], pool.ignored[faces]
        ious = box_iou(boxes, pool.faces[faces])
        if crowds.any():
            ious[:, crowds] = share_inside(boxes, pool.faces[faces][crowds])
        rows, columns = np.nonzero(ious >= _MIN_IOUS[0])
        pairs.append((rows + own.start, columns + faces.start, ious[rows, columns]))
    return [np.concatenate(column) for column in zip(*pairs, strict=True)]


@compiled
def _match(
    boxes: np.ndarray,
    faces: np.ndarray,
    reached: np.ndarray,
    counted: np.ndarray,
    crowds: np.ndarray,
    hit: np.ndarray,
    matched: np.ndarray,
) -> None:
    """Grant each pair in turn where both its box and its face are free. A crowd stays free.

    `reached`, `hit` and `matched` have a bit for each minimum IoU, so all ten match at once.
    """
    taken = np.zeros(len(crowds), np.int16)
    for pair in range(len(boxes)):
        box, face = boxes[pair], faces[pair]
        granted = reached[pair] & ~(matched[box] | taken[face])
        matched[box] |= granted
        if counted[face]:
            hit[box] |= granted
        if not crowds[face]:
            taken[face] |= granted
