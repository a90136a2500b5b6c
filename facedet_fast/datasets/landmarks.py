"""Five-point landmarks, from the keypoints of any label format."""

import re
from collections.abc import Sequence

import numpy as np

MIRRORED_ORDER = [1, 0, 2, 4, 3]
# For each of our five points, the keypoints whose mean it is.
Layout = Sequence[Sequence[int]]
_FIVE_POINTS: Layout = [[0], [1], [2], [3], [4]]
_IBUG_68_POINTS: Layout = [range(36, 42), range(42, 48), [30], [48], [54]]


def unlabelled_landmarks(*faces: int) -> np.ndarray:
    """Return NaN of shape [*faces,5,2]."""
    return np.full((*faces, 5, 2), np.nan, np.float32)


def keypoint_layout(count: int, names: Sequence[str] = ()) -> Layout | None:
    """Say where the five points are among `count` keypoints, or None if nothing shows it."""

    def named(pattern: str) -> list[int]:
        return [index for index, name in enumerate(names) if re.search(pattern, name, re.I)]

    eyes = named("eye(?![ _-]?(brow|lid))")
    if len(names) == count and len(eyes) == 2:
        nose, mouth = named("nose"), named("mouth|lip")
        corners = [[index] for index in mouth] if len(mouth) == 2 else [[], []]
        return [eyes[:1], eyes[1:], nose if len(nose) == 1 else [], *corners]
    return {5: _FIVE_POINTS, 68: _IBUG_68_POINTS}.get(count)


def five_points(keypoints: np.ndarray, layout: Layout) -> np.ndarray:
    """Return [5,2] from rows of `x y` or `x y visibility`, with NaN for unlabelled points."""
    labelled = keypoints[:, :2].max(axis=1) > 0  # tools write `0 0` or `-1 -1` for no point
    if keypoints.shape[1] == 3:
        labelled &= keypoints[:, 2] > 0
    positions = np.where(labelled[:, None], keypoints[:, :2], np.nan)
    if layout is _FIVE_POINTS:
        return positions
    points = np.full((5, 2), np.nan)
    for point, indices in zip(points, layout, strict=True):
        if indices:
            point[:] = positions[list(indices)].mean(axis=0)
    return points


def left_first_order(landmarks: np.ndarray) -> list[int]:
    """Return the order of a data set's [N,5,2] points that starts each pair on the picture's left.

    Names cannot tell, as "left" is the subject's in some data sets and the viewer's in others.
    So the faces vote, each by its own down direction, which holds for a turned face too.
    """
    eyes, nose, mouth = landmarks[:, :2].mean(1), landmarks[:, 2], landmarks[:, 3:].mean(1)
    down = np.where(np.isnan(mouth), nose, mouth) - eyes
    down = np.where(np.isnan(down), (0, 1), down)
    order = [0, 1, 2, 3, 4]
    for first, second in (0, 1), (3, 4):
        across = landmarks[:, second] - landmarks[:, first]
        handedness = across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0]
        if (handedness < 0).sum() > (handedness > 0).sum():
            order[first], order[second] = second, first
    return order
