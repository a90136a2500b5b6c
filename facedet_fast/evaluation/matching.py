"""Matching detections to labelled faces, by the rule that PASCAL VOC and WIDER FACE share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from facedet_fast.compiling import compiled
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.detections import Detections
from facedet_fast.ops.iou import match_boxes

MIN_IOU = 0.5
HIT, FALSE_ALARM, SET_ASIDE = 1, 0, -1


@dataclass(frozen=True, eq=False)
class Pool:
    """The F faces and D detections of P photographs, one photograph after another."""

    faces: np.ndarray  # float64 [F,4]
    ignored: np.ndarray  # bool [F]
    face_starts: np.ndarray  # [P+1]
    boxes: np.ndarray  # float64 [D,4]
    scores: np.ndarray  # float64 [D], descending within each photograph
    box_starts: np.ndarray  # [P+1]

    @cached_property
    def ranking(self) -> np.ndarray:
        """The detections of all photographs, best first. Ties keep their order."""
        return np.argsort(-self.scores, kind="stable")

    @cached_property
    def ranked_scores(self) -> np.ndarray:
        return self.scores[self.ranking]

    @cached_property
    def face_photographs(self) -> np.ndarray:
        return _owners(self.face_starts)

    @cached_property
    def box_photographs(self) -> np.ndarray:
        return _owners(self.box_starts)

    @property
    def heights(self) -> np.ndarray:
        return self.faces[:, 3] - self.faces[:, 1]

    def spans(self) -> Iterator[tuple[slice, slice]]:
        """Each photograph's part of the detections, and of the faces."""
        boxes, faces = pairwise(self.box_starts.tolist()), pairwise(self.face_starts.tolist())
        return ((slice(*one), slice(*other)) for one, other in zip(boxes, faces, strict=True))


def pool_detections(photographs: Sequence[Photograph], detections: Sequence[Detections]) -> Pool:
    """Gather photographs and the detections of each, which may come in any order of score."""
    if len(photographs) != len(detections):
        raise ValueError(
            f"got detections for {len(detections)} photographs, but labels for {len(photographs)}"
        )
    box_starts = np.cumsum([0, *map(len, detections)])
    boxes, scores = np.empty((box_starts[-1], 4)), np.empty(box_starts[-1])
    for (start, end), found in zip(pairwise(box_starts.tolist()), detections, strict=True):
        if start < end:
            boxes[start:end], scores[start:end] = found.boxes, found.scores
    if not (np.isfinite(scores).all() and np.isfinite(boxes).all()):
        raise ValueError("detections must have finite boxes and scores")
    pool = Pool(
        np.concatenate([np.empty((0, 4)), *(one.boxes for one in photographs)]),
        np.concatenate([np.empty(0, bool), *(one.ignored for one in photographs)]),
        np.cumsum([0, *(len(one.boxes) for one in photographs)]),
        boxes,
        scores,
        box_starts,
    )
    owners = pool.box_photographs
    if ((scores[1:] > scores[:-1]) & (owners[1:] == owners[:-1])).any():
        for own, _ in pool.spans():
            order = np.argsort(-scores[own], kind="stable")
            boxes[own], scores[own] = boxes[own][order], scores[own][order]
    return pool


def nearest_faces(pool: Pool, *, inclusive: bool = False) -> np.ndarray:
    """For each detection, the face that it overlaps most, or -1 if their IoU is under 0.5.

    `inclusive` counts pixels as WIDER does, with 1 added to every x2 and y2.
    """
    margin = np.array([0.0, 0, 1, 1]) * inclusive
    nearest = np.empty(len(pool.scores), np.int64)
    for boxes, faces in pool.spans():
        _, index, iou = match_boxes(pool.boxes[boxes] + margin, pool.faces[faces] + margin)
        nearest[boxes] = np.where(iou >= MIN_IOU, index + faces.start, -1)
    return nearest


def judge(nearest: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Each detection's outcome, given `nearest_faces` and a mask of the faces that count.

    A face's first detection is a hit, and any later one a false alarm. Those on a face that does
    not count are set aside.
    """
    outcomes = np.full(len(nearest), FALSE_ALARM, np.int8)
    _claim_faces(np.flatnonzero(nearest >= 0), nearest, counted, outcomes)
    return outcomes


@compiled
def _claim_faces(
    detections: np.ndarray, nearest: np.ndarray, counted: np.ndarray, outcomes: np.ndarray
) -> None:
    taken = np.zeros(len(counted), np.bool_)
    for detection in detections:
        face = nearest[detection]
        if not counted[face]:
            outcomes[detection] = SET_ASIDE
        elif not taken[face]:
            outcomes[detection], taken[face] = HIT, True


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def share_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The share of each of [N,4] boxes that lies in each of [M,4] regions, as [N,M]."""
    width, height = (
        np.minimum.outer(boxes[:, axis + 2], regions[:, axis + 2])
        - np.maximum.outer(boxes[:, axis], regions[:, axis])
        for axis in (0, 1)
    )
    shared = width.clip(min=0) * height.clip(min=0)
    return np.divide(shared, areas(boxes)[:, None], out=shared, where=shared > 0)


def _owners(starts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
