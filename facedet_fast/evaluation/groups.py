"""Results by group. Groups come from labels and from box sizes, never from the pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.evaluation.matching import Pool
from facedet_fast.evaluation.outcomes import Outcomes
from facedet_fast.evaluation.rates import GroupRate, compare_rates

_HEIGHT_EDGES = 10, 20, 30, 50, 100, 200
_WIDER_NAMES = {
    "blur": ["clear", "normal", "heavy"],
    "expression": ["typical", "exaggerated"],
    "illumination": ["normal", "extreme"],
    "occlusion": ["none", "partial", "heavy"],
    "pose": ["typical", "atypical"],
}


@dataclass(frozen=True, eq=False)
class Grouping:
    """One way to divide the faces of all photographs in turn, or else the photographs."""

    attribute: str
    names: Sequence[str]
    codes: np.ndarray  # each one's position in `names`, or -1 where it has no label
    per_face: bool = True


@dataclass(frozen=True)
class Group:
    name: str
    photographs: int
    median_height: float  # size decides much of recall, so it can explain a gap
    recall: GroupRate
    precision: GroupRate | None  # None for a group of faces: a false alarm belongs to none


def size_grouping(pool: Pool) -> Grouping:
    """The faces by their height in pixels."""
    between = [f"{low} to {high}" for low, high in pairwise(_HEIGHT_EDGES)]
    names = [f"under {_HEIGHT_EDGES[0]}", *between, f"{_HEIGHT_EDGES[-1]} and up"]
    return Grouping("height", names, np.digitize(pool.heights, _HEIGHT_EDGES))


def attribute_groupings(photographs: Sequence[Photograph]) -> list[Grouping]:
    """A grouping for each attribute of the labels, such as WIDER's blur, that varies."""
    groupings = []
    for attribute in dict.fromkeys(name for one in photographs for name in one.attributes):
        values = [one.attributes.get(attribute, np.full(len(one.boxes), -1)) for one in photographs]
        present, codes = np.unique(np.concatenate(values), return_inverse=True)
        known = dict(enumerate(_WIDER_NAMES.get(attribute, [])))
        names = [known.get(value, str(value)) for value in present.tolist()]
        if len(names) > 1:
            groupings.append(Grouping(attribute, names, np.where(present[codes] < 0, -1, codes)))
    return groupings


def compare_groups(outcomes: Outcomes, grouping: Grouping) -> list[Group]:
    """Recall for each group that has samples, and precision too for groups of photographs."""
    pool, codes, count = outcomes.pool, grouping.codes, len(grouping.names)
    face_codes = codes if grouping.per_face else codes[pool.face_photographs]
    faces = _members(face_codes, ~pool.ignored, count)
    recalls = compare_rates(outcomes.found, pool.face_photographs, faces)
    precisions: Sequence[GroupRate | None] = [None] * count
    if grouping.per_face:
        photographs = [len(np.unique(pool.face_photographs[own])) for own in faces]
    else:
        photographs = np.bincount(codes[codes >= 0], minlength=count).tolist()
        boxes = _members(codes[pool.box_photographs], outcomes.hits | outcomes.false_alarms, count)
        precisions = compare_rates(outcomes.hits, pool.box_photographs, boxes)
    heights = pool.heights
    medians = [float(np.median(heights[own])) if len(own) else math.nan for own in faces]
    groups = map(Group, grouping.names, photographs, medians, recalls, precisions)
    return [group for group in groups if group.photographs]


def _members(codes: np.ndarray, counted: np.ndarray, count: int) -> list[np.ndarray]:
    indices = np.flatnonzero(counted)
    indices = indices[np.argsort(codes[indices], kind="stable")]
    starts = np.searchsorted(codes[indices], np.arange(count + 1))
    return [indices[start:end] for start, end in pairwise(starts)]
