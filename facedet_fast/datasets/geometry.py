"""Placing labels on the upright photograph."""

import numpy as np

from facedet_fast.datasets.landmarks import MIRRORED_ORDER
from facedet_fast.images import Frame


def place_labels(
    corners: np.ndarray,
    landmarks: np.ndarray,
    labelled_size: tuple[float, float],
    frame: Frame,
    place: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Move corners [N,2,2] and landmarks [N,5,2] from `labelled_size` to the upright image."""
    upright = frame.width, frame.height
    if _same_shape(labelled_size, upright):
        scale = np.divide(upright, labelled_size)
        return corners * scale, landmarks * scale
    stored, turn = (frame.height, frame.width), frame.turn
    if turn.exchanges_axes and _same_shape(labelled_size, stored):
        scale = np.divide(stored, labelled_size)
        corners = np.sort(turn.of_points(corners * scale, stored), axis=1)
        landmarks = turn.of_points(landmarks * scale, stored)
        return corners, landmarks[:, MIRRORED_ORDER] if turn.is_reflection else landmarks
    raise ValueError(
        f"{place}: labelled on an image of {labelled_size[0]:g}x{labelled_size[1]:g}, but the file "
        f"is {frame.width}x{frame.height}; it was cropped or turned since, or is another image"
    )


def _same_shape(one: tuple[float, float], other: tuple[float, float]) -> bool:
    """Whether one size is the other resized, give or take a pixel of rounding."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other)
