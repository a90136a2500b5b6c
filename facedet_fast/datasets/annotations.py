"""What COCO, VOC and YOLO labels have in common, and the way from there to photographs."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from facedet_fast.datasets.geometry import place_labels
from facedet_fast.datasets.landmarks import left_first_order, unlabelled_landmarks
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.images import read_frame

_FACE = re.compile(r"(human[ _-]?)?faces?")
_NOT_A_CLASS = re.compile(r"_+(background|ignore)_+")  # as labelme and others list them first


@dataclass(frozen=True)
class Label:
    """A box of any class. `place` is the file and line, for messages."""

    name: str
    corners: tuple[float, ...]  # xyxy
    ignored: bool
    place: str
    landmarks: np.ndarray | None = None  # [5,2], in the units of the corners
    score: float | None = None


@dataclass
class Annotation:
    """The labels of one image."""

    image: Path
    place: str
    size: Sequence[float] = ()  # the width and height that the labels state, if any
    relative: bool = False  # whether the corners are fractions of the upright image
    labels: list[Label] = field(default_factory=list)


def bounding_box(points: Sequence[float]) -> tuple[float, ...]:
    """Return the corners of the box around the points `x y x y ...`."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def turned_box(corners: Sequence[float], degrees: float) -> tuple[float, ...]:
    """Return the corners of the box around an xyxy box that is turned about its centre."""
    if degrees % 180 == 0:
        return tuple(corners)
    left, top, right, bottom = corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    reach_x, reach_y = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def to_photographs(
    annotations: Sequence[Annotation],
    declared: Collection[str],
    classes: Sequence[str] | None,
    source: Path,
) -> list[Photograph]:
    """Keep the labels that are faces, with one photograph for each image."""
    if not annotations:
        raise ValueError(f"{source}: lists no photographs")
    names = {*declared, *(label.name for one in annotations for label in one.labels)}
    faces = _face_classes(names, classes, source)
    photographs: dict[Path, tuple[Photograph, str]] = {}
    for annotation in annotations:
        new = _photograph(annotation, faces)
        old, place = photographs.get(new.path, (new, ""))
        if old is new or not len(old.boxes):
            photographs[new.path] = new, annotation.place
        elif len(new.boxes) and not np.array_equal(old.boxes, new.boxes):
            raise ValueError(f"{annotation.place}: {new.path} already has other faces, in {place}")
    labels = [label for one in annotations for label in one.labels if label.name in faces]
    return _finished([photograph for photograph, _ in photographs.values()], labels)


def _finished(photographs: list[Photograph], labels: list[Label]) -> list[Photograph]:
    """Settle what only the whole data set shows: the order of its points, and what it lacks."""
    points = [one.landmarks for one in photographs if one.landmarks is not None]
    every_face = np.concatenate(points)
    order = None if np.isnan(every_face).all() else left_first_order(every_face)
    scores = [label.score for label in labels if label.score is not None]
    are_probabilities = bool(scores) and min(scores) >= 0 and max(scores) <= 1
    return [
        replace(
            photograph,
            landmarks=np.take(landmarks, order, axis=1) if order else None,
            scores=photograph.scores if are_probabilities else None,
        )
        for photograph, landmarks in zip(photographs, points, strict=True)
    ]


def _face_classes(names: set[str], classes: Sequence[str] | None, source: Path) -> set[str]:
    folded = {name: name.strip().casefold() for name in names}
    listing = ", ".join(map(repr, sorted(names)))
    wanted = {name.strip().casefold() for name in classes or ()}
    if unknown := wanted - set(folded.values()):
        raise ValueError(f"{source}: has no class {min(unknown)!r}; its classes are {listing}")
    real = {name for name in folded.values() if not _NOT_A_CLASS.fullmatch(name)}
    wanted = wanted or set(filter(_FACE.fullmatch, real)) or real
    if not classes and len(wanted) > 1 and not all(map(_FACE.fullmatch, wanted)):
        raise ValueError(
            f"{source}: has the classes {listing}; say which of them are faces with --classes"
        )
    return {name for name in names if folded[name] in wanted}


def _photograph(annotation: Annotation, faces: set[str]) -> Photograph:
    # Tools repeat a box on a double click. The copy could only ever count as a miss.
    unique: dict[tuple[float, ...], Label] = {}
    for label in annotation.labels:
        if label.name in faces:
            unique.setdefault(label.corners, label)
    labels = list(unique.values())
    boxes = np.array(list(unique), np.float64).reshape(-1, 4)
    landmarks = unlabelled_landmarks(len(labels))
    for points, label in zip(landmarks, labels, strict=True):
        if label.landmarks is not None:
            points[:] = label.landmarks
    if labels:
        frame = read_frame(annotation.image)
        size = np.array([frame.width, frame.height])
        if annotation.relative:
            boxes, landmarks = boxes * np.tile(size, 2), landmarks * size
        elif len(annotation.size) == 2 and min(annotation.size) > 0:
            width, height = annotation.size
            corners, landmarks = place_labels(
                boxes.reshape(-1, 2, 2), landmarks, (width, height), frame, annotation.place
            )
            boxes = corners.reshape(-1, 4)
        outside = ((boxes[:, :2] > size) | (boxes[:, 2:] < 0)).any(axis=1)
        if outside.any():
            raise ValueError(
                f"{labels[outside.argmax()].place}: the box lies outside "
                f"{annotation.image}, which is {frame.width}x{frame.height}"
            )
    flat = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    ignored = np.array([label.ignored for label in labels], bool) | flat
    return Photograph(
        annotation.image,
        boxes.astype(np.float32),
        ignored,
        landmarks=landmarks.astype(np.float32),
        scores=np.array([_score(label) for label in labels], np.float32),
    )


def _score(label: Label) -> float:
    if label.score is not None:
        return label.score
    # A plain box among scored ones was drawn by a person, to correct the model.
    return math.nan if label.ignored else 1.0
