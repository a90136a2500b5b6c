"""RetinaFace's `label.txt`: WIDER FACE's boxes, with five landmarks."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from facedet_fast.datasets.landmarks import unlabelled_landmarks
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.text import finite_numbers, numbered_lines
from facedet_fast.datasets.wider import (
    Entry,
    listed_photographs,
    wider_entries,
    wider_labels_of_image,
    wider_photograph,
)

_BOX = 4
_BOX_AND_POINTS = _BOX + 5 * 3  # each point is `x y flag`; a confidence may follow them


def is_retinaface(labels: Path) -> bool:
    """Whether a text file starts with `# path`, as RetinaFace's labels do."""
    _, first_line = next(numbered_lines(labels), (0, ""))
    return first_line.startswith("#")


def read_retinaface(labels: Path, images: Path | None) -> list[Photograph]:
    """Read RetinaFace's labels. Images inside a WIDER root get that root's flags too."""
    official: dict[Path, dict[str, list[list[float]]]] = {}

    def photograph(path: Path, entry: Entry) -> Photograph:
        faces = [face[:_BOX] for face in entry.faces]
        if file := wider_labels_of_image(path, entry.name):
            if file not in official:
                official[file] = {_stem(one.name): one.faces for one in wider_entries(file)}
            faces = _with_flags(faces, official[file].get(_stem(entry.name), []))
        return replace(wider_photograph(path, faces), landmarks=_landmarks(entry.faces))

    photographs = listed_photographs(labels, images, _entries(labels), photograph)
    if all(one.landmarks is None or np.isnan(one.landmarks).all() for one in photographs):
        return [replace(one, landmarks=None) for one in photographs]
    return photographs


def _entries(labels: Path) -> list[Entry]:
    entries: list[Entry] = []
    for number, line in numbered_lines(labels):
        place = f"{labels}:{number}"
        if line.startswith("#"):
            entries.append(Entry(line[1:].strip(), place, []))
            continue
        values = finite_numbers(line.split())
        if len(values) not in (_BOX, _BOX_AND_POINTS, _BOX_AND_POINTS + 1):
            raise ValueError(
                f"{place}: expected `x y w h`, alone or with five times `x y flag`, got {line!r}"
            )
        entries[-1].faces.append(values)
    return entries


def _stem(name: str) -> str:
    return name.replace("\\", "/").rpartition(".")[0]


def _with_flags(boxes: list[list[float]], official: list[list[float]]) -> list[list[float]]:
    """Give each box the flags of the same box in WIDER's own list."""
    if [face[:_BOX] for face in official] == boxes:
        return official  # by position, since WIDER repeats some boxes with other flags
    by_box = {tuple(face[:_BOX]): face for face in official}
    return [by_box.get(tuple(box), box) for box in boxes]


def _landmarks(faces: list[list[float]]) -> np.ndarray:
    landmarks = unlabelled_landmarks(len(faces))
    for points, face in zip(landmarks, faces, strict=True):
        if len(face) > _BOX:
            table = np.reshape(face[_BOX:_BOX_AND_POINTS], (5, 3))
            labelled = (table[:, 2] >= 0) & (table[:, :2] != -1).any(axis=1)
            points[labelled] = table[labelled, :2]
    return landmarks
