"""A labelled photograph, whichever format it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class Photograph:
    """An image file and all of its faces, in the order of the label file."""

    path: Path
    boxes: np.ndarray  # float32 [N,4], xyxy in the upright image's pixels
    ignored: np.ndarray  # bool [N]: neither a face nor background, such as a crowd region
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)  # WIDER's, each int [N]
    landmarks: np.ndarray | None = None  # float32 [N,5,2], NaN where a point has no label
    scores: np.ndarray | None = None  # float32 [N], soft labels; NaN for an ignored box without one
