"""Labelled faces as the rows of one float32 table, which compiled loops read without unpacking."""

import math

import numpy as np

from facedet_fast.compiling import cached_njit
from facedet_fast.datasets import MIRRORED_ORDER, Photograph

# The columns: an xyxy box, the chance that it is a face, and five x, y points that may be NaN.
# A chance of 0 marks a box that is neither face nor background.
BOX, CHANCE, POINTS = slice(0, 4), 4, slice(5, 15)
COLUMNS = 15
_FIRST_POINT = POINTS.start
_MIRRORED_POINTS = tuple(MIRRORED_ORDER)
# A face with less of its box than this inside a tile is ignored.
_LEAST_VISIBLE_SHARE = 0.55


def face_table(photograph: Photograph, size: tuple[int, int]) -> np.ndarray:
    """Return the photograph's faces [N,COLUMNS], with their boxes clipped to its `size`."""
    faces = np.full((len(photograph.boxes), COLUMNS), np.nan, np.float32)
    faces[:, BOX] = photograph.boxes.clip(0, np.array(size * 2, np.float32))
    if photograph.scores is None:
        faces[:, CHANCE] = ~photograph.ignored
    else:
        faces[:, CHANCE] = np.nan_to_num(photograph.scores)
    faces[(faces[:, 2:4] <= faces[:, :2]).any(axis=1), CHANCE] = 0
    if photograph.landmarks is not None:
        faces[:, POINTS] = _in_upright_order(photograph.landmarks).reshape(-1, 10)
    return faces


def heights_of(faces: np.ndarray) -> np.ndarray:
    """Return the height of each face's box."""
    return faces[:, 3] - faces[:, 1]


def _in_upright_order(landmarks: np.ndarray) -> np.ndarray:
    """Put first the eye that is on the picture's left once the face is turned upright.

    Labellers differ on a face that is upside down. Only this order is kept by a rotation, and lets
    one align the face without a mirror.
    """
    across = landmarks[:, [1, 4]].sum(axis=1) - landmarks[:, [0, 3]].sum(axis=1)
    down = landmarks[:, 3:].sum(axis=1) - landmarks[:, :2].sum(axis=1)
    is_mirrored = across[:, 0] * down[:, 1] < across[:, 1] * down[:, 0]
    return np.where(is_mirrored[:, None, None], landmarks[:, _MIRRORED_POINTS], landmarks)


@cached_njit(nogil=True)
def faces_in_tile(
    faces: np.ndarray, affine: np.ndarray, region: tuple[int, int, int, int]
) -> np.ndarray:
    """Move a scene's faces with its pixels, into the xyxy `region` of a mosaic.

    `affine` [2,3] takes a point of the tile to one of the scene.
    """
    left, top, right, bottom = region
    (a, b, c), (d, e, f) = affine[0], affine[1]
    determinant = a * e - b * d

    def moved(x: float, y: float) -> tuple[float, float]:
        u, v = x - c, y - f
        return left + (e * u - b * v) / determinant, top + (a * v - d * u) / determinant

    seen = np.empty_like(faces)
    count = 0
    for face in faces:
        width, height = face[2] - face[0], face[3] - face[1]
        x, y = moved(face[0] + width / 2, face[1] + height / 2)
        # The bounds of the turned ellipse: those of the turned box would be too wide.
        reach_x = math.hypot(e * width, b * height) / abs(2 * determinant)
        reach_y = math.hypot(d * width, a * height) / abs(2 * determinant)
        x1, x2 = max(x - reach_x, left), min(x + reach_x, right)
        y1, y2 = max(y - reach_y, top), min(y + reach_y, bottom)
        if x2 <= x1 or y2 <= y1:
            continue
        row = seen[count]
        count += 1
        row[0], row[1], row[2], row[3] = x1, y1, x2, y2
        is_cut_off = (x2 - x1) * (y2 - y1) < _LEAST_VISIBLE_SHARE * 4 * reach_x * reach_y
        row[CHANCE] = 0 if is_cut_off else face[CHANCE]
        for point, mirrored in enumerate(_MIRRORED_POINTS):
            source = _FIRST_POINT + 2 * (mirrored if determinant < 0 else point)
            target = _FIRST_POINT + 2 * point
            row[target], row[target + 1] = moved(face[source], face[source + 1])
    return seen[:count]
