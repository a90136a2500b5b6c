"""What a detector returns."""

from dataclasses import dataclass

from facedet_fast.ops.arrays import Array


@dataclass(frozen=True, eq=False)
class Detections:
    """The faces in one image, best first, in the upright image's pixels. Its length is their count.

    Attributes:
        boxes: [K,4] "xyxy", clipped to the image.
        scores: [K], descending.
        landmarks: [K,5,2] as x and y, or None from weights without them: the eye on the picture's
            left, the other eye, the nose tip, the mouth corner on the picture's left, and the other
            corner. Where an edge cuts a face, a point may lie outside the image.

    Example:
        >>> import numpy as np
        >>> len(Detections(np.array([[10.0, 20.0, 40.0, 60.0]]), np.array([0.9])))
        1
    """

    boxes: Array
    scores: Array
    landmarks: Array | None = None

    def __len__(self) -> int:
        return len(self.scores)
