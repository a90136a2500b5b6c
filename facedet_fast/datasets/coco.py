"""COCO JSON."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from facedet_fast.datasets.annotations import (
    Annotation,
    Label,
    bounding_box,
    to_photographs,
    turned_box,
)
from facedet_fast.datasets.folders import ImageFinder
from facedet_fast.datasets.landmarks import five_points, keypoint_layout
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.text import finite_numbers, parse_angle, parse_flag, read_text

_Entry = dict[str, Any]


def is_coco(path: Path) -> bool:
    """Whether a JSON file found in a folder is meant as COCO labels."""
    content = path.read_bytes()
    return b'"images"' in content and b'"annotations"' in content


def read_coco(labels: Path, images: Path | None, classes: Sequence[str] | None) -> list[Photograph]:
    """Read a COCO file. Crowd regions are `ignored`."""
    try:
        document = json.loads(read_text(labels))
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{labels}:{error.lineno}: not valid JSON at column {error.colno} ({error.msg})"
        ) from error
    if not isinstance(document, dict) or not {"images", "annotations"} <= document.keys():
        raise ValueError(f'{labels}: not COCO JSON, which has "images" and "annotations"')
    annotations = _images(document, labels, ImageFinder(labels.parent, images))
    categories = {
        _identifier(entry, "id", place): entry
        for entry, place in _entries(document, "categories", labels)
    }
    names = {key: str(entry.get("name", key)) for key, entry in categories.items()}
    used = set()
    for entry, place in _entries(document, "annotations", labels):
        image = _identifier(entry, "image_id", place)
        if image not in annotations:
            raise ValueError(f'{place}: image_id {image} is not in "images"')
        category = _identifier({"category_id": 1} | entry, "category_id", place)
        if names and category not in names:
            raise ValueError(f'{place}: category_id {category} is not in "categories"')
        used.add(category)
        flags = (parse_flag(entry.get(key), f"{place}: {key}") for key in ("iscrowd", "ignore"))
        label = Label(
            names.get(category, category),
            _corners(entry, place),
            any(flags),
            place,
            _landmarks(entry, categories.get(category, {}), place),
            next(iter(finite_numbers([entry.get("score", "")])), None),
        )
        annotations[image].labels.append(label)
    # Roboflow adds an empty category, named after the project, as the parent of the real ones.
    parents = {
        str(entry.get("supercategory"))
        for key, entry in categories.items()
        if entry.get("supercategory") != names[key]
    }
    declared = [name for key, name in names.items() if key in used or name not in parents]
    keys = list(annotations)
    if all(key.isdecimal() for key in keys):
        keys.sort(key=int)  # pycocotools breaks ties between scores in this order
    return to_photographs([annotations[key] for key in keys], declared, classes, labels)


def _images(document: _Entry, labels: Path, finder: ImageFinder) -> dict[str, Annotation]:
    annotations: dict[str, Annotation] = {}
    subset = labels.stem.rpartition("_")[2]  # instances_val2017.json goes with val2017/
    for entry, place in _entries(document, "images", labels):
        name = _identifier(entry, "file_name", place)
        image = finder.find([f"{subset}/{name}", name], place)
        size = finite_numbers([entry.get("width", 0), entry.get("height", 0)])
        key = _identifier(entry, "id", place)
        if annotations.setdefault(key, Annotation(image, place, size)).image != image:
            raise ValueError(f"{place}: id {key} already belongs to {annotations[key].image}")
    return annotations


def _entries(document: _Entry, key: str, labels: Path) -> Iterator[tuple[_Entry, str]]:
    entries = document.get(key) or []
    if not isinstance(entries, list):
        raise ValueError(f'{labels}: "{key}" must be a list')
    for index, entry in enumerate(entries):
        place = f"{labels}: {key}[{index}]"
        if not isinstance(entry, dict):
            raise ValueError(f"{place}: expected an object, got {entry!r}")
        yield entry, place


def _identifier(entry: _Entry, key: str, place: str) -> str:
    """Return a field as text, so that the ids 7, 7.0 and "7" are one."""
    value = entry.get(key)
    if not isinstance(value, str | int | float):
        raise ValueError(f'{place}: expected a number or text as "{key}", got {value!r}')
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _landmarks(entry: _Entry, category: _Entry, place: str) -> np.ndarray | None:
    if not (keypoints := entry.get("keypoints")):
        return None
    values = finite_numbers(keypoints) if isinstance(keypoints, list) else []
    if not values or len(values) % 3:
        raise ValueError(
            f'{place}: expected "keypoints" to be [x, y, visibility, ...], got {keypoints!r}'
        )
    names = category.get("keypoints")
    names = [str(name) for name in names] if isinstance(names, list) else []
    layout = keypoint_layout(len(values) // 3, names)
    return five_points(np.reshape(values, (-1, 3)), layout) if layout else None


def _rotation(entry: _Entry, place: str) -> float:
    """CVAT writes a turned box as it was before the turn, with the angle as an attribute."""
    attributes = entry.get("attributes")
    angle = attributes.get("rotation") if isinstance(attributes, dict) else None
    return parse_angle(angle, place)


def _corners(entry: _Entry, place: str) -> tuple[float, ...]:
    box, polygons = entry.get("bbox"), entry.get("segmentation")
    if isinstance(box, list) and len(values := finite_numbers(box)) == 4:
        x, y, width, height = values
        return turned_box(bounding_box([x, y, x + width, y + height]), _rotation(entry, place))
    if not box and isinstance(polygons, list) and all(isinstance(one, list) for one in polygons):
        points = finite_numbers(value for polygon in polygons for value in polygon)
        if points and len(points) % 2 == 0:
            return bounding_box(points)
    raise ValueError(f'{place}: expected "bbox" to be [x, y, width, height], got {box!r}')
