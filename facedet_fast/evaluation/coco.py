"""COCO's AP for one class, as pycocotools computes it. Ignored faces are its crowd regions."""

import numpy as np

from facedet_fast.evaluation.compiling import compiled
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
_AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small to large


def coco_ap(pool: Pool) -> dict[str, float]:
    """The first six figures of COCO's summary. NaN for a size without faces.

    `ap` is the mean over IoUs of 0.5 to 0.95, as are `small`, `medium` and `large`.
    """
    place = np.arange(len(pool.scores)) - pool.box_starts[pool.box_photographs]
    chosen = place < MAX_DETECTIONS
    boxes, scores = pool.boxes[chosen], pool.scores[chosen]
    counted = _in_ranges(pool.faces) & ~pool.ignored[:, None]
    unmatched = np.where(_in_ranges(boxes), np.int8(FALSE_ALARM), np.int8(SET_ASIDE))
    outcomes = np.repeat(unmatched[:, :, None], len(_MIN_IOUS), axis=2)
    end = 0
    for own, faces in pool.spans():
        start, end = end, end + min(own.stop - own.start, MAX_DETECTIONS)
        ious, crowds = box_iou(boxes[start:end], pool.faces[faces]), pool.ignored[faces]
        if crowds.any():
            ious[:, crowds] = share_inside(boxes[start:end], pool.faces[faces][crowds])
        _match(outcomes[start:end], ious, counted[faces], crowds)

    order = np.argsort(-scores, kind="stable")
    scores, by_size = scores[order], np.ascontiguousarray(outcomes[order].transpose(1, 2, 0))
    table = np.array(
        [
            [sampled_ap(precision_recall_curve(scores, row, faces), COCO_RECALLS) for row in rows]
            for rows, faces in zip(by_size, counted.sum(axis=0), strict=True)
        ]
    )
    overall, *sizes = table.mean(axis=1).tolist()
    return dict(zip(_FIGURES, [overall, *table[0, [0, 5]].tolist(), *sizes], strict=True))


def _in_ranges(boxes: np.ndarray) -> np.ndarray:
    area = areas(boxes)[:, None]
    return (area >= _AREAS[:, 0]) & (area <= _AREAS[:, 1])


@compiled
def _match(outcomes: np.ndarray, ious: np.ndarray, counted: np.ndarray, crowds: np.ndarray) -> None:
    """Write the matches of one photograph into `outcomes` [detection, size, minimum IoU].

    Each detection takes the free face that it overlaps most, the last among equals, and prefers
    any that counts [face, size] to one that does not. A crowd is always free.
    """
    taken = np.zeros((len(crowds), len(_AREAS), len(_MIN_IOUS)), np.bool_)
    near = np.empty(len(crowds), np.int64)
    for detection, overlaps in enumerate(ious):
        count = 0
        for face, iou in enumerate(overlaps):
            if iou >= _MIN_IOUS[0]:
                near[count] = face
                count += 1
        for size in range(len(_AREAS) if count else 0):
            for level, min_iou in enumerate(_MIN_IOUS):
                best, best_rank = -1, (False, min_iou)
                for face in near[:count]:
                    rank = counted[face, size], overlaps[face]
                    if rank[1] >= min_iou and rank >= best_rank and not taken[face, size, level]:
                        best, best_rank = face, rank
                if best >= 0:
                    taken[best, size, level] = not crowds[best]
                    outcomes[detection, size, level] = HIT if best_rank[0] else SET_ASIDE
