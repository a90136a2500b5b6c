"""A folder of photographs without faces."""

from pathlib import Path

import numpy as np

from facedet_fast.datasets.folders import dataset_images
from facedet_fast.datasets.photograph import Photograph


def read_negatives(folder: Path) -> list[Photograph]:
    """Read a folder of photographs that show no face."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder}: no such folder")
    paths = dataset_images(folder)
    if not paths:
        raise ValueError(f"{folder}: holds no images")
    return [Photograph(path, np.empty((0, 4), np.float32), np.empty(0, bool)) for path in paths]
