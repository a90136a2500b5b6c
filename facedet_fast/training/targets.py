"""Which cells of a head answer for which face."""

import math

import numpy as np

from facedet_fast.compiling import cached_njit
from facedet_fast.training.faces import CHANCE

# A NEARBY cell learns its face's box, and may score highly only if that box finds the face.
BACKGROUND, POSITIVE, NEARBY, IGNORED = 0, 1, 2, 3


@cached_njit(nogil=True)
def assign_batch(
    faces: np.ndarray,
    face_starts: np.ndarray,
    size: tuple[int, int],
    stride: int,
    centre: float,
    heights: tuple[float, float],
    is_finest: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the roles and owners [B,*size] of pictures whose faces begin at `face_starts`."""
    shape = len(face_starts) - 1, size[0], size[1]
    roles, owners = np.zeros(shape, np.uint8), np.zeros(shape, np.int32)
    for nth in range(shape[0]):
        first, end = face_starts[nth], face_starts[nth + 1]
        assign_cells(roles[nth], owners[nth], faces[first:end], stride, centre, heights, is_finest)
        for cell in np.ndindex(size):
            owners[nth][cell] += first
    return roles, owners


@cached_njit()
def assign_cells(
    roles: np.ndarray,
    owners: np.ndarray,
    faces: np.ndarray,
    stride: int,
    centre: float,
    heights: tuple[float, float],
    is_finest: bool,
) -> None:
    """Write each cell's role into the zeroed `roles` [rows,columns], and its face into `owners`.

    `faces` is a table as in faces.py, and `heights` are those that the head finds. Of two faces, a
    cell takes the nearer. The finest head ignores the faces that are too small for any.
    """
    lowest, highest = heights
    best = np.full(roles.shape, np.inf)
    for nth, face in enumerate(faces):
        x1, y1, x2, y2 = face[:4]
        width, height = x2 - x1, y2 - y1
        if height > 1.6 * highest or (height < lowest / 1.5 and not is_finest):
            continue
        ignored = face[CHANCE] == 0 or (height < lowest and is_finest)
        # In cells. The core always holds one, however small the face.
        x, y = ((x1 + x2) / 2 - centre) / stride, ((y1 + y2) / 2 - centre) / stride
        core_x = min(max(0.3 * width / stride, 0.7), 1.5)
        core_y = min(max(0.3 * height / stride, 0.7), 1.5)
        reach_x, reach_y = max(0.5 * width / stride, 1.1), max(0.5 * height / stride, 1.1)
        for row in range(max(math.ceil(y - reach_y), 0), min(int(y + reach_y) + 1, len(roles))):
            last = min(int(x + reach_x) + 1, roles.shape[1])
            for column in range(max(math.ceil(x - reach_x), 0), last):
                distance = max(abs(column - x) / core_x, abs(row - y) / core_y)
                role = POSITIVE if distance <= 1 and lowest <= height <= highest else NEARBY
                role = IGNORED if ignored else role
                rank = 1000 * role + distance
                if rank < best[row, column]:
                    best[row, column] = rank
                    roles[row, column] = role
                    owners[row, column] = nth
