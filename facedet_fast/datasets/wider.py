"""WIDER FACE: its label files, and its official folder layout."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.text import finite_numbers, numbered_lines

_ATTRIBUTES = ["blur", "expression", "illumination", "invalid", "occlusion", "pose"]
_FIELDS = ["x", "y", "w", "h", *_ATTRIBUTES]
_LABEL_FOLDER = "wider_face_split"


def wider_root(labels: Path) -> Path | None:
    """Return the WIDER root that `labels` is, or whose label folder or file it is."""
    labels = labels.absolute()
    if (labels / _LABEL_FOLDER).is_dir():
        return labels
    return next((at.parent for at in (labels, labels.parent) if at.name == _LABEL_FOLDER), None)


def wider_ground_truth(labels: Path) -> Path | None:
    """Return the folder of the official easy, medium and hard lists that go with `labels`."""
    root = wider_root(labels)
    folders = [root / "ground_truth", root / "eval_tools/ground_truth"] if root else []
    return next((folder for folder in folders if (folder / "wider_easy_val.mat").is_file()), None)


def wider_label_file(root: Path, split: str) -> Path:
    """Return the label file of one split of a WIDER root."""
    return root / _LABEL_FOLDER / f"wider_face_{split}_bbx_gt.txt"


def read_wider(labels: Path, images: Path | None = None) -> list[Photograph]:
    """Read a WIDER FACE `*_bbx_gt.txt` file, whose paths are relative to the folder `images`."""
    lines = numbered_lines(labels)
    photographs: dict[Path, Photograph] = {}
    for number, name in lines:
        if _is_placeholder(name):
            continue
        relative = name.replace("\\", "/")
        images = images or _image_folder(labels, relative)
        path, place = images / relative, f"{labels}:{number}"
        if not os.path.isfile(path):
            raise ValueError(
                f"{place}: expected the path of an image in {images}, got {name[:200]!r}"
            )
        number, count = _next_line(lines, labels, number, f"the number of faces in {name}")
        if not count.isdecimal():
            raise ValueError(f"{labels}:{number}: expected a number of faces, got {count!r}")
        faces = []
        for _ in range(int(count)):
            number, line = _next_line(lines, labels, number, f"{count} faces for {name}")
            faces.append(_parse_face(line, f"{labels}:{number}"))
        photograph = _photograph(path, faces)
        if not np.array_equal(photographs.setdefault(path, photograph).boxes, photograph.boxes):
            raise ValueError(f"{place}: {name} is listed again, with other faces")
    if not photographs:
        raise ValueError(f"{labels}: lists no photographs")
    return list(photographs.values())


def _image_folder(labels: Path, first_image: str) -> Path:
    folders = [labels.parent, labels.parent / "images"]
    if root := wider_root(labels):
        folders += [root / "WIDER_train/images", root / "WIDER_val/images"]
    return next((at for at in folders if os.path.isfile(at / first_image)), labels.parent)


def _next_line(
    lines: Iterator[tuple[int, str]], labels: Path, previous: int, expected: str
) -> tuple[int, str]:
    line = next(lines, None)
    if line is None:
        raise ValueError(f"{labels}:{previous}: the file ends here, but expected {expected}")
    return line


def _is_placeholder(line: str) -> bool:
    """Whether this is the line of zeros that WIDER writes after a count of 0."""
    return set(line.split()) == {"0"} and len(line.split()) >= 4


def _parse_face(line: str, place: str) -> list[float]:
    values = finite_numbers(line.split())
    if len(values) not in (4, len(_FIELDS)):
        raise ValueError(
            f"{place}: expected the numbers `x y w h` or `{' '.join(_FIELDS)}`, got {line!r}"
        )
    return values + [0.0] * (len(_FIELDS) - len(values))


def _photograph(path: Path, faces: list[list[float]]) -> Photograph:
    table = np.array(faces, dtype=np.float32).reshape(-1, len(_FIELDS))
    x, y, width, height = table.T[:4]
    boxes = np.stack([x, y, x + width, y + height], axis=1)
    attributes = dict(zip(_ATTRIBUTES, table.T[4:].astype(np.int64), strict=True))
    ignored = (attributes.pop("invalid") != 0) | (width <= 0) | (height <= 0)
    return Photograph(path, boxes, ignored, attributes)
