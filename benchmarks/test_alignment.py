"""`align_faces` beside OpenCV, whose `warpAffine` is given its matrices and does not filter."""

import numpy as np
import pytest

from benchmarks.test_detector import wall
from facedet_fast import Detections, align_faces, set_num_threads
from facedet_fast.alignment import template

SIZE = 112


def faces_of(count, side):
    """Tilted faces across a frame, whose crops cover about `side` of its pixels."""
    random = np.random.default_rng(0)
    turns = side / SIZE * np.exp(1j * random.uniform(-0.3, 0.3, (count, 1)))
    centres = random.uniform(side / 2, (1920 - side / 2, 1088 - side / 2), (count, 2)) @ [1, 1j]
    points = (template(SIZE) - SIZE / 2) @ [1, 1j] * turns + centres[:, None]
    landmarks = np.stack([points.real, points.imag], -1).astype(np.float32)
    return Detections(np.zeros((count, 4)), np.ones(count), landmarks)


def on_opencv(name, pixels, faces):
    cv2 = pytest.importorskip("cv2")
    cv2.setNumThreads(1)
    targets = template(SIZE).astype(np.float32)

    def fit(points):
        return cv2.estimateAffinePartial2D(points, targets, method=cv2.LMEDS)[0]

    def warp(image, matrix):
        return cv2.warpAffine(image, matrix, (SIZE, SIZE))

    def filtered(points):
        scale = np.hypot(*fit(points)[0, :2])
        if scale > 1 / 1.5:
            return warp(pixels, fit(points))
        centre, reach = points.mean(0), 0.8 * SIZE / scale
        (left, top), (right, bottom) = (
            np.maximum(centre + r, 0).astype(int) for r in (-reach, reach)
        )
        part = pixels[top:bottom, left:right]
        small = cv2.resize(part, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return warp(small, fit((points - (left, top) + 0.5) * scale - 0.5))

    matrices = [fit(points) for points in faces.landmarks]
    return {
        "warpAffine": lambda: [warp(pixels, matrix) for matrix in matrices],
        "fit and warpAffine": lambda: [warp(pixels, fit(points)) for points in faces.landmarks],
        "fit, resize and warpAffine": lambda: [filtered(points) for points in faces.landmarks],
    }[name]


@pytest.mark.parametrize(
    "name", ["ours", "warpAffine", "fit and warpAffine", "fit, resize and warpAffine"]
)
@pytest.mark.parametrize("side", [56, 140, 240, 450, 900])
@pytest.mark.parametrize("count", [1, 12])
def test_align_faces(time_calls, count, side, name):
    pixels, faces = np.ascontiguousarray(wall(1920, 1088)), faces_of(count, side)
    set_num_threads(1)

    def ours():
        return align_faces(pixels, faces)

    run = ours if name == "ours" else on_opencv(name, pixels, faces)
    errors = np.array(run(), float) - ours()
    if side > 240 and "resize" not in name:  # unfiltered, the peer aliases in the fine detail
        errors = errors.reshape(count, SIZE // 4, 4, SIZE // 4, 4, 3).mean(axis=(2, 4))
    assert np.abs(errors).mean() < 6
    time_calls(f"align_faces: {count} of {side} pixels", name, run, [()] * 4)
    set_num_threads(None)
