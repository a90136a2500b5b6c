import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from facedet_fast.datasets import Photograph
from facedet_fast.detections import Detections
from facedet_fast.evaluation import evaluate, landmark_errors, read_detections
from facedet_fast.reports.evaluation_tables import overview
from facedet_fast.reports.review_log import as_records

BOX = np.array([20.0, 20, 60, 60])
POINTS = np.array([[30.0, 30], [50, 30], [40, 40], [32, 50], [48, 50]])  # the eyes are 20 apart


def labelled(*landmarks, ignored=()):
    """Faces 100 pixels apart."""
    shifts = 100.0 * np.arange(len(landmarks))
    points = np.array(landmarks) + shifts[:, None, None]
    flags = np.isin(np.arange(len(landmarks)), ignored)
    return Photograph(Path("a.jpg"), BOX + shifts[:, None], flags, landmarks=points)


def detected(*faces):
    """Each is the index of a face, a score, and how far its points are moved."""
    boxes = [BOX + 100 * index for index, _, _ in faces]
    points = [POINTS + 100 * index + np.array(miss) for index, _, miss in faces]
    return Detections(np.array(boxes), np.array([face[1] for face in faces]), np.array(points))


def test_the_error_is_the_mean_distance_of_the_labelled_points_over_that_of_the_eyes():
    no_nose = np.where([[0], [0], [1], [0], [0]], np.nan, POINTS)
    nose_and_mouth_off = [[0, 0], [0, 0], [90, 0], [0, 8], [0, 0]]
    found = detected((0, 0.9, (3, 4)), (1, 0.8, nose_and_mouth_off))
    assert_allclose(landmark_errors([labelled(POINTS, no_nose)], [found]), [5 / 20, 2 / 20])


def test_a_face_is_measured_once_on_its_best_detection_above_the_threshold():
    found = detected((0, 0.6, (0, 0)), (0, 0.9, (2, 0)), (1, 0.5, (4, 0)), (7, 0.9, (0, 0)))
    photographs = [labelled(POINTS, POINTS)]
    assert_allclose(landmark_errors(photographs, [found]), [0.1, 0.2])
    assert_allclose(landmark_errors(photographs, [found], 0.5), [0.1])


def test_a_loose_box_is_matched():
    found = Detections(np.array([[10.0, 0, 70, 64]]), np.ones(1), POINTS[None] + (1, 0))  # IoU 0.42
    assert_allclose(landmark_errors([labelled(POINTS)], [found]), [0.05])


def test_faces_that_cannot_be_measured_are_left_out():
    photograph = labelled(POINTS, POINTS * np.nan, POINTS * 0, ignored=[0])
    found = detected(*[(index, 0.9, (0, 0)) for index in range(3)])
    nothing = Detections(np.empty((0, 4)), np.empty(0), np.empty((0, 5, 2)))
    assert len(landmark_errors([photograph, labelled(POINTS)], [found, nothing])) == 0
    assert evaluate([photograph], [found]).landmarks is None
    assert evaluate([labelled(POINTS)], [Detections(found.boxes, found.scores)]).landmarks is None


def test_saved_landmarks_reach_the_report(tmp_path):
    records = as_records(detected((0, 0.5, (1, 0)), (1, 0.9, (2, 0)), (2, 0.7, (9, 0))))
    records.append({"box": (BOX + 300).tolist(), "score": 0.95})
    (tmp_path / "saved.jsonl").write_text(json.dumps({"path": "a.jpg", "faces": records}))
    photographs = [labelled(*[POINTS] * 4)]
    result = evaluate(photographs, read_detections(tmp_path / "saved.jsonl", photographs))
    assert vars(result.landmarks) == pytest.approx(
        {"labelled_faces": 4, "measured_faces": 3, "median": 0.1, "mean": 0.2}
    )
    assert overview(result)[-1].rows == [["4", "3", "0.100", "0.200"]]
