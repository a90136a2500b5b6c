"""YOLO text: a file an image, and a line a box."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from facedet_fast.datasets.annotations import Annotation, Label, bounding_box, to_photographs
from facedet_fast.datasets.folders import ImageFinder, dataset_images, enclosing_folders
from facedet_fast.datasets.landmarks import five_points, keypoint_layout
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.split import files_of_split
from facedet_fast.datasets.text import finite_numbers, numbered_lines
from facedet_fast.datasets.yolo_project import (
    NAME_LISTS,
    Pose,
    class_names,
    declared_pose,
    images_of,
    read_settings,
    settings_near,
    split_sources,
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
    nearest = filter(None, map(dataset_images, [images] if images else enclosing_folders(folder)))
    stems = {path.stem.casefold() for path in next(nearest, [])}
    return [path for path in texts if path.stem.casefold() in stems or _is_label_file(path)]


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
        for image in dataset_images(parent)
        if image.parent == parent and image.with_suffix("") not in labelled
    ]
    settings = settings or settings_near(files[0].parent) or settings_near(folder)
    return _read(sorted(pairs, key=lambda pair: pair[0]), settings, classes, folder)


def read_yolo_project(
    path: Path, images: Path | None, split: str, classes: Sequence[str] | None
) -> list[Photograph]:
    """Read the data set that the `data.yaml` or `obj.data` at `path` describes."""
    settings = read_settings(path)
    sources = None if images else split_sources(path, settings, split)
    if sources is None:
        return read_yolo_folder(path.parent, images, split, classes, settings)
    return _read_listed(sources, path, settings, classes)


def read_yolo_list(
    path: Path, images: Path | None, classes: Sequence[str] | None
) -> list[Photograph]:
    """Read the images that the `train.txt` at `path` lists."""
    return _read_listed([path], path, settings_near(path.parent), classes, images)


def _read_listed(
    sources: list[Path],
    project: Path,
    settings: dict[str, Any],
    classes: Sequence[str] | None,
    images: Path | None = None,
) -> list[Photograph]:
    listed = [image for source in sources for image in images_of(source, project, settings, images)]
    label_files = {folder: _label_files_for(folder) for folder in {one.parent for one in listed}}
    pairs = [(image, label_files[image.parent].get(image.stem.casefold())) for image in listed]
    if images and not any(labels for _, labels in pairs):  # exported without its images
        finder = ImageFinder(project.parent, images)
        files = yolo_files(project.parent, images)
        by_image = {finder.find([str(file.absolute())], str(file)): file for file in files}
        pairs = [(image, by_image.get(image)) for image in listed]
    if pairs and not any(labels for _, labels in pairs):
        raise ValueError(f"{project}: no image has a label file, beside it or in labels/")
    _check_every_label_has_an_image({*label_files, *filter(Path.is_dir, sources)})
    return _read(pairs, settings, classes, project)


def _label_files_for(images: Path) -> dict[str, Path]:
    """Return the text files in the folder `images` and in its `labels` twin, by their stems."""
    files = (file for at in _label_folders(images) for file in at.iterdir())
    return {file.stem.casefold(): file for file in files if file.suffix.lower() == ".txt"}


def _label_folders(images: Path) -> list[Path]:
    folders = [images]
    for name in "images", "JPEGImages":
        head, found, tail = f"{os.sep}{images}{os.sep}".rpartition(f"{os.sep}{name}{os.sep}")
        if found:
            folders.append(Path(f"{head}{os.sep}labels{os.sep}{tail}"[1:]))
    return [folder for folder in folders if folder.is_dir()]


def _check_every_label_has_an_image(folders: set[Path]) -> None:
    """Or faces would go unscored in silence. An image that a list leaves out is another split's."""
    for images in sorted(folders):
        stems = {_stem_below(images, image) for image in find_images(images)}
        for labels in _label_folders(images):
            for file in files_in(labels, ".txt"):
                stem = _stem_below(labels, file)
                # A labels/ inside `images` is the twin of another of the `folders`.
                if stem not in stems and "labels" not in stem[:-1] and _is_label_file(file):
                    raise ValueError(
                        f"{file}: no image like {file.stem!r} in {images}; "
                        "restore the image, or remove this label"
                    )


def _stem_below(folder: Path, file: Path) -> tuple[str, ...]:
    return *file.parts[len(folder.parts) : -1], file.stem.casefold()


def _is_label_file(path: Path) -> bool:
    """Whether a text file starts as labels do, or is an empty one among them."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(4096).lstrip()
    if not start:
        return "labels" in path.parts[-3:-1] and path.name.lower() not in NAME_LISTS
    return len(finite_numbers(start.split("\n")[0].split()[:5])) == 5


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
