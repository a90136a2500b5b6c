"""YOLO text: a file an image, and a line a box."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from facedet_fast.datasets.annotations import Annotation, Label, bounding_box, to_photographs
from facedet_fast.datasets.folders import ImageFinder, enclosing_folders
from facedet_fast.datasets.landmarks import five_points, keypoint_layout
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.split import files_of_split
from facedet_fast.datasets.text import finite_numbers, numbered_lines
from facedet_fast.datasets.yolo_project import (
    NAME_LISTS,
    Pose,
    class_names,
    declared_pose,
    listed_images,
    read_settings,
    settings_near,
)
from facedet_fast.images import files_in, find_images

# Face data sets put five landmarks after the box, as `x y` or `x y visible`.
_FIVE_POINT_POSES = {15: Pose(5, 2, keypoint_layout(5)), 20: Pose(5, 3, keypoint_layout(5))}
_Row = tuple[list[float], str, str]  # the numbers, the line and its place


def yolo_files(folder: Path, images: Path | None) -> list[Path]:
    """Return the label files below `folder`: those named as an image is, or starting as labels."""
    texts = [path for path in files_in(folder, ".txt") if path.name.lower() not in NAME_LISTS]
    if not texts:
        return []
    nearest = filter(None, map(find_images, [images] if images else enclosing_folders(folder)))
    stems = {path.stem.casefold() for path in next(nearest, [])}
    return [path for path in texts if path.stem.casefold() in stems or _starts_as_labels(path)]


def read_yolo_folder(
    folder: Path,
    images: Path | None,
    split: str,
    classes: Sequence[str] | None,
    settings: dict[str, Any] | None = None,
) -> list[Photograph]:
    """Read the label files below `folder`. An image among theirs that has none shows no face."""
    files = files_of_split(folder, yolo_files(folder, images), split)
    if not files:
        raise ValueError(f"{folder}: holds no YOLO label files")
    finder = ImageFinder(folder, images)
    pairs: list[tuple[Path, Path | None]] = [
        (finder.find([str(path.absolute())], str(path)), path) for path in files
    ]
    labelled = {image.with_suffix("") for image, _ in pairs}
    # Only beside labelled images: another folder may hold another split, or drawn results.
    beside = {image.parent for image in labelled}
    pairs += [
        (image, None)
        for parent in beside
        for image in find_images(parent)
        if image.parent == parent and image.with_suffix("") not in labelled
    ]
    settings = settings or settings_near(files[0].parent) or settings_near(folder)
    return _read(sorted(pairs, key=lambda pair: pair[0]), settings, classes, folder)


def read_yolo_project(
    path: Path, images: Path | None, split: str, classes: Sequence[str] | None
) -> list[Photograph]:
    """Read the data set that the `data.yaml` at `path` describes."""
    settings = read_settings(path)
    listed = None if images else listed_images(path, settings, split)
    if listed is None:
        return read_yolo_folder(path.parent, images, split, classes, settings)

    @cache
    def labels_of(folder: Path) -> dict[str, Path]:
        head, found, tail = f"{os.sep}{folder}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
        folders = [folder, Path(f"{head}{os.sep}labels{os.sep}{tail}"[1:])] if found else [folder]
        files = (file for at in folders if at.is_dir() for file in at.iterdir())
        return {file.stem.casefold(): file for file in files if file.suffix.lower() == ".txt"}

    pairs = [(image, labels_of(image.parent).get(image.stem.casefold())) for image in listed]
    if pairs and not any(labels for _, labels in pairs):
        raise ValueError(f"{path}: no image has a label file, beside it or in labels/")
    return _read(pairs, settings, classes, path)


def _starts_as_labels(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return len(finite_numbers(file.read(4096).lstrip().split("\n")[0].split()[:5])) == 5


def _read(
    pairs: list[tuple[Path, Path | None]],
    settings: dict[str, Any],
    classes: Sequence[str] | None,
    source: Path,
) -> list[Photograph]:
    names = class_names(settings)
    files = [_rows(labels) if labels else [] for _, labels in pairs]
    long_rows = [values for rows in files for values, _, _ in rows if len(values) > 6]
    pose = declared_pose(settings, source)
    undeclared_pose = not pose and all(map(_has_landmarks, long_rows))

    def label(row: _Row) -> Label:
        return _label(row, names, _FIVE_POINT_POSES.get(len(row[0])) if undeclared_pose else pose)

    annotations = [
        Annotation(
            image,
            str(labels or image),
            relative=True,
            labels=[label(row) for row in rows],
        )
        for (image, labels), rows in zip(pairs, files, strict=True)
    ]
    return to_photographs(annotations, names.values(), classes, source)


def _rows(path: Path) -> list[_Row]:
    return [
        (finite_numbers(line.split()), line, f"{path}:{number}")
        for number, line in numbered_lines(path)
    ]


def _has_landmarks(values: list[float]) -> bool:
    """Whether a long line is a box with landmarks near it, and so no polygon."""
    if not (pose := _FIVE_POINT_POSES.get(len(values))):
        return False
    step = pose.values_per_point
    x, y, width, height = values[1:5]
    points = zip(values[5::step], values[6::step], strict=True)
    return all(min(u, v) <= 0 or (abs(u - x) <= width and abs(v - y) <= height) for u, v in points)


def _label(row: _Row, names: dict[str, str], pose: Pose | None) -> Label:
    values, line, place = row
    if len(values) < 5 or values[0] < 0 or not values[0].is_integer():
        raise ValueError(f"{place}: expected `class x y width height` or a polygon, got {line!r}")
    number = str(int(values[0]))
    if names and number not in names:
        raise ValueError(f"{place}: class {number} is not among the {len(names)} that have names")
    if len(values) <= 6 or pose:
        fractions = x, y, width, height = values[1:5]
        points = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    else:
        fractions = points = values[1:] if len(values) % 2 else values[1:-1]  # less a confidence
    # A box may reach past the edge. Much more than that is in pixels.
    if not all(-0.5 <= value <= 1.5 for value in fractions):
        raise ValueError(f"{place}: expected fractions of the image's size, got {line!r}")
    landmarks = _landmarks(row, pose) if pose and len(values) > 6 else None
    return Label(names.get(number, number), bounding_box(points), False, place, landmarks)


def _landmarks(row: _Row, pose: Pose) -> np.ndarray | None:
    values, line, place = row
    if not pose.layout:
        return None
    count = pose.points * pose.values_per_point
    if len(values) - 5 not in (count, count + 1):  # a confidence may follow
        raise ValueError(
            f"{place}: expected a box and the {count} numbers that kpt_shape declares, got {line!r}"
        )
    points = five_points(np.reshape(values[5 : 5 + count], (pose.points, -1)), pose.layout)
    if (np.abs(points) > 2).any():
        raise ValueError(f"{place}: expected points as fractions of the image's size, got {line!r}")
    return points
