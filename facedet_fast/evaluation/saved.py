"""Detections saved as the JSON lines of `facedet-fast detect --json`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.text import numbered_lines
from facedet_fast.detections import Detections
from facedet_fast.evaluation.names import PhotographNames
from facedet_fast.images import read_frame


class _Face(msgspec.Struct, gc=False):
    box: tuple[float, float, float, float]
    score: float
    landmarks: Any = None  # other detectors write other shapes here, which are left out


class _Line(msgspec.Struct, gc=False):
    path: str
    faces: list[_Face]
    width: int | None = None
    height: int | None = None


_DECODER = msgspec.json.Decoder(_Line, strict=False)  # takes 640.0 and "0.9" too


def read_detections(path: Path, photographs: Sequence[Photograph]) -> list[Detections]:
    """The detections of each of `photographs`, best first. One without a line has none."""
    names = PhotographNames(photographs)
    detections = [Detections(np.empty((0, 4)), np.empty(0))] * len(photographs)
    line_numbers: dict[int, int] = {}
    for number, text in numbered_lines(path):
        try:
            line = _decode(text)
            index = names.find(line.path)
            if line_numbers.setdefault(index, number) != number:
                raise ValueError(f"{line.path!r} is also on line {line_numbers[index]}")
            _check_size(line, photographs[index].path)
            detections[index] = _detections(line.faces)
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from error
    return detections


def _decode(text: str) -> _Line:
    try:
        try:
            return _DECODER.decode(text)
        except msgspec.DecodeError:
            # Only Python's parser reads what `detect` writes for a file name that is not Unicode.
            return msgspec.convert(json.loads(text), _Line, strict=False)
    except (msgspec.ValidationError, json.JSONDecodeError, RecursionError) as error:
        raise ValueError(
            'expected a line like {"path": "a.jpg", "faces": [{"box": [x1, y1, x2, y2], '
            f'"score": 0.9}}]}} ({getattr(error, "msg", error)})'
        ) from error


def _check_size(line: _Line, image: Path) -> None:
    if not (line.width and line.height):
        return
    frame = read_frame(image)
    if (line.width, line.height) != (frame.width, frame.height):
        raise ValueError(
            f"these boxes are for a picture of {line.width}x{line.height}, "
            f"but {image} is {frame.width}x{frame.height} when upright"
        )


def _detections(faces: list[_Face]) -> Detections:
    corners = chain.from_iterable([face.box for face in faces])
    boxes = np.fromiter(corners, float, 4 * len(faces)).reshape(-1, 4)
    scores = np.array([face.score for face in faces], float)
    if not (np.isfinite(scores).all() and np.isfinite(boxes).all()):
        raise ValueError("boxes and scores must be finite numbers")
    if (inverted := (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])).any():
        box = boxes[inverted][0].tolist()
        raise ValueError(f"a box is [x1, y1, x2, y2], not [x, y, width, height]; got {box}")
    order = np.argsort(-scores, kind="stable")
    landmarks = _landmarks(faces)
    return Detections(boxes[order], scores[order], None if landmarks is None else landmarks[order])


def _landmarks(faces: list[_Face]) -> np.ndarray | None:
    if not any(face.landmarks for face in faces):
        return None
    landmarks = np.full((len(faces), 5, 2), np.nan)
    for points, face in zip(landmarks, faces, strict=True):
        with suppress(TypeError, ValueError, OverflowError):
            points[:] = np.array(face.landmarks, float).reshape(5, 2)
    return None if np.isnan(landmarks).all() else landmarks
