"""Labelled photographs: reading them, and holding some out for validation."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.detector.images import find_images

_WIDER_FIELDS = [
    "x",
    "y",
    "w",
    "h",
    "blur",
    "expression",
    "illumination",
    "invalid",
    "occlusion",
    "pose",
]


def read_wider(labels: Path, images: Path) -> list[Photograph]:
    """Read a WIDER FACE `*_bbx_gt.txt` file, whose paths are relative to the folder `images`."""
    lines = _numbered_lines(labels)
    photographs = []
    for number, name in lines:
        if _is_placeholder(name):
            continue
        path = images / name.replace("\\", "/")
        if not path.is_file():
            raise ValueError(
                f"{labels}:{number}: expected the path of an image in {images}, got {name!r}"
            )
        number, count = _next_line(lines, labels, number, f"the number of faces in {name}")
        if not count.isdecimal():
            raise ValueError(f"{labels}:{number}: expected a number of faces, got {count!r}")
        faces = []
        for _ in range(int(count)):
            number, line = _next_line(lines, labels, number, f"{count} faces for {name}")
            faces.append(_parse_face(line, f"{labels}:{number}"))
        photographs.append(_photograph(path, faces))
    if not photographs:
        raise ValueError(f"{labels}: lists no photographs")
    return photographs


def read_negatives(folder: Path) -> list[Photograph]:
    """Read a folder of photographs that show no face."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder}: no such folder")
    paths = find_images(folder)
    if not paths:
        raise ValueError(f"{folder}: holds no images")
    return [_photograph(path, []) for path in paths]


def _numbered_lines(labels: Path) -> Iterator[tuple[int, str]]:
    try:
        lines = labels.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{labels}: not UTF-8 text; save it as UTF-8") from error
    return ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())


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
    try:
        values = [float(field) for field in line.split()]
    except ValueError:
        values = []
    if len(values) == 4:
        values += [0.0] * (len(_WIDER_FIELDS) - 4)
    if len(values) != len(_WIDER_FIELDS) or not all(map(math.isfinite, values)):
        raise ValueError(
            f"{place}: expected the numbers `x y w h` or `{' '.join(_WIDER_FIELDS)}`, got {line!r}"
        )
    return values


def _photograph(path: Path, faces: list[list[float]]) -> Photograph:
    table = np.array(faces, dtype=np.float32).reshape(-1, len(_WIDER_FIELDS))
    x, y, width, height = table.T[:4]
    boxes = np.stack([x, y, x + width, y + height], axis=1)
    attributes = dict(zip(_WIDER_FIELDS[4:], table.T[4:].astype(np.int64), strict=True))
    ignored = (attributes.pop("invalid") != 0) | (width <= 0) | (height <= 0)
    return Photograph(path, boxes, ignored, attributes)
