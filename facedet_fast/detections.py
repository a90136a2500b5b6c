"""What a detector returns."""

from dataclasses import dataclass

from facedet_fast.ops.arrays import Array


@dataclass(frozen=True, eq=False)
class Detections:
    """`boxes` is [K,4] "xyxy" in the upright image's pixels. `scores` is [K], descending."""

    boxes: Array
    scores: Array
    landmarks: Array | None = None

    def __len__(self) -> int:
        return len(self.scores)
