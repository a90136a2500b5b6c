"""WIDER FACE: its label files, and its official folder layout."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.text import finite_numbers, numbered_lines

_ATTRIBUTES = ["blur", "expression", "illumination", "invalid", "occlusion", "pose"]
_FIELDS = ["x", "y", "w", "h", *_ATTRIBUTES]
_LABEL_FOLDER = "wider_face_split"
_IMAGE_FOLDERS = {"WIDER_train": "train", "WIDER_val": "val"}


@dataclass(frozen=True)
class Entry:
    """An image's name in a label file, and the numbers on each of its faces' lines."""

    name: str
    place: str  # the file and line, for messages
    faces: list[list[float]]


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


def wider_labels_of_image(path: Path, name: str) -> Path | None:
    """Return the official label file of the image `name` at `path`, if it is in a WIDER root."""
    folder = Path(os.path.abspath(path)).parents[name.replace("\\", "/").count("/")].parent
    split = _IMAGE_FOLDERS.get(folder.name)
    labels = wider_label_file(folder.parent, split) if split else None
    return labels if labels and labels.is_file() else None


def read_wider(labels: Path, images: Path | None = None) -> list[Photograph]:
    """Read a WIDER FACE `*_bbx_gt.txt` file, whose paths are relative to the folder `images`."""
    entries = wider_entries(labels)
    return listed_photographs(
        labels, images, entries, lambda path, entry: wider_photograph(path, entry.faces)
    )


def wider_entries(labels: Path) -> Iterator[Entry]:
    """Yield the entries of a `*_bbx_gt.txt` file."""
    lines = numbered_lines(labels)
    for number, name in lines:
        if _is_placeholder(name):
            continue
        entry = Entry(name, f"{labels}:{number}", [])
        if finite_numbers(name.split()):  # a face too many, or another format
            raise ValueError(f"{entry.place}: expected the path of an image, got {name[:200]!r}")
        number, count = _next_line(lines, labels, number, f"the number of faces in {name[:200]}")
        if not count.isdecimal():
            raise ValueError(f"{labels}:{number}: expected a number of faces, got {count[:200]!r}")
        for _ in range(int(count)):
            number, line = _next_line(lines, labels, number, f"{count} faces for {name}")
            entry.faces.append(_parse_face(line, f"{labels}:{number}"))
        yield entry


def listed_photographs(
    labels: Path,
    images: Path | None,
    entries: Iterable[Entry],
    make_photograph: Callable[[Path, Entry], Photograph],
) -> list[Photograph]:
    """Find the image of each entry, and return one photograph for each image."""
    photographs: dict[Path, Photograph] = {}
    folder = None
    for entry in entries:
        relative = entry.name.replace("\\", "/")
        folder = folder or _image_folder(labels, images, relative)
        path = folder / relative
        if not os.path.isfile(path):
            hint = "" if images or photographs else "; give the folder of the images"
            raise ValueError(
                f"{entry.place}: expected the path of an image in {folder}, "
                f"got {entry.name[:200]!r}{hint}"
            )
        photograph = make_photograph(path, entry)
        if not np.array_equal(photographs.setdefault(path, photograph).boxes, photograph.boxes):
            raise ValueError(f"{entry.place}: {entry.name} is listed again, with other faces")
    if not photographs:
        raise ValueError(f"{labels}: lists no photographs")
    return list(photographs.values())


def _image_folder(labels: Path, images: Path | None, first_image: str) -> Path:
    given = images or labels.parent
    folders = [given, given / "images"]
    root = images or wider_root(labels) or given
    folders += [root / name / "images" for name in _IMAGE_FOLDERS]
    return next((at for at in folders if os.path.isfile(at / first_image)), given)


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
    return values


def wider_photograph(path: Path, faces: list[list[float]]) -> Photograph:
    """Make a photograph from rows of `x y w h`, each with or without WIDER's flags."""
    padded = [face + [0.0] * (len(_FIELDS) - len(face)) for face in faces]
    table = np.array(padded, dtype=np.float32).reshape(-1, len(_FIELDS))
    x, y, width, height = table.T[:4]
    boxes = np.stack([x, y, x + width, y + height], axis=1)
    attributes = dict(zip(_ATTRIBUTES, table.T[4:].astype(np.int64), strict=True))
    ignored = (attributes.pop("invalid") != 0) | (width <= 0) | (height <= 0)
    return Photograph(path, boxes, ignored, attributes)
