"""What a detector returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from facedet_fast.ops.arrays import Array, as_numpy


@dataclass(frozen=True, eq=False)
class Face:
    """One of `Detections`.

    Attributes:
        box: [4] "xyxy".
        score: a Python float.
        landmarks: [5,2], or None.

    Example:
        >>> face = Detections(np.array([[10.0, 20.0, 40.0, 60.0]]), np.array([0.9]))[0]
        >>> face.box.tolist(), face.score
        ([10.0, 20.0, 40.0, 60.0], 0.9)
    """

    box: Array
    score: float
    landmarks: Array | None = None


@dataclass(frozen=True, eq=False)
class Detections:
    """The faces in one image, best first, in the upright image's pixels. Its length is their count.

    Iterating, or indexing by an integer, gives a `Face`. A slice, a mask or a list of indices gives
    `Detections`. An index that is out of range, or a mask of another length, raises `IndexError`.

    Attributes:
        boxes: [K,4] "xyxy", clipped to the image.
        scores: [K], descending.
        landmarks: [K,5,2] as x and y, or None from weights without them: the eye on the picture's
            left, the other eye, the nose tip, the mouth corner on the picture's left, and the other
            corner. Where an edge cuts a face, a point may lie outside the image.

    Example:
        >>> faces = Detections(np.array([[0.0, 0, 9, 9], [20, 0, 29, 9]]), np.array([0.9, 0.6]))
        >>> [face.score for face in faces[faces.scores > 0.8]]
        [0.9]
    """

    boxes: Array
    scores: Array
    landmarks: Array | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Face]:
        return map(self._face, range(len(self)))

    @overload
    def __getitem__(self, key: int | np.integer) -> Face: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | Array) -> Detections: ...
    def __getitem__(self, key: Any) -> Face | Detections:
        # NumPy's rules serve tensors too. It would take a tensor of one element for an integer.
        chosen = np.arange(len(self))[as_numpy(key) if hasattr(key, "numpy") else key].copy()
        if chosen.ndim == 0:
            return self._face(int(chosen))
        if chosen.ndim > 1:
            raise IndexError(f"an index of faces must have one dimension, got {key!r}")
        arrays = vars(self).values()
        return Detections(*(None if array is None else array[chosen] for array in arrays))

    def _face(self, nth: int) -> Face:
        landmarks = None if self.landmarks is None else self.landmarks[nth]
        return Face(self.boxes[nth], self.scores[nth].item(), landmarks)
