"""WIDER FACE's official easy, medium and hard lists, from the MATLAB files that it publishes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from facedet_fast.datasets.photograph import Photograph

LEVELS = "easy", "medium", "hard"


def read_official_lists(
    folder: Path, photographs: Sequence[Photograph]
) -> dict[str, np.ndarray] | None:
    """For each level, a mask of the faces of all `photographs` in turn.

    None unless the lists cover every photograph: they exist only for the validation split.
    """
    masks = {}
    for level in LEVELS:
        path = folder / f"wider_{level}_val.mat"
        listed = _read_level(path)
        if any(one.path.stem not in listed for one in photographs):
            return None
        masks[level] = np.concatenate(
            [_mask(path, one, *listed[one.path.stem]) for one in photographs]
        )
    return masks


def _read_level(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By each photograph's name, all its boxes and the 1-based positions of the level's faces."""
    from scipy.io import loadmat

    variables = "file_list", "face_bbx_list", "gt_list"
    with path.open("rb") as file:
        try:
            cells = loadmat(file, variable_names=variables)
            columns = [np.concatenate(cells[name].ravel()).ravel() for name in variables]
            return {name.item(): (boxes, kept) for name, boxes, kept in zip(*columns, strict=True)}
        except Exception as error:  # scipy raises many kinds for a damaged file
            raise ValueError(f"{path}: not one of WIDER's official lists ({error!r})") from error


def _mask(path: Path, photograph: Photograph, boxes: np.ndarray, kept: np.ndarray) -> np.ndarray:
    count = len(photograph.boxes)
    if kept.size and len(boxes) != count:
        raise ValueError(
            f"{path}: lists {len(boxes)} faces for {photograph.path.name}, but the labels have "
            f"{count}; move edited labels out of WIDER's folder, and pass --images"
        )
    mask = np.zeros(count, bool)
    mask[kept.ravel().astype(int) - 1] = True
    return mask
