import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import Detections
from facedet_fast.evaluation import (
    all_point_ap,
    ap_by_height,
    coco_ap,
    evaluate,
    pool_detections,
    precision_recall_curve,
    sampled_ap,
)
from tests.evaluation.scenes import as_coco, found, photograph, pycocotools_ap, square

HITS = np.array([1, 1, 0, 1, 0, 1, 1, 0, 1, 0, 1, 0])
ALL_POINT_AP = (1 + 1 + 3 / 4 + 5 / 7 + 5 / 7 + 6 / 9 + 7 / 11) / 10


@pytest.fixture(autouse=True, params=["numba", "python"])
def _either_way(request, monkeypatch):
    if request.param == "numba":
        monkeypatch.setattr("facedet_fast.compiling.MIN_COMPILED_LENGTH", 0)


def test_a_worked_ranking():
    curve = precision_recall_curve(np.linspace(1, 0, 12), HITS, faces=10)
    assert sampled_ap(curve) == pytest.approx(0.5892, abs=5e-5)
    assert all_point_ap(curve) == pytest.approx(ALL_POINT_AP)


def test_a_worked_ranking_as_boxes():
    boxes = [square(place if hit else 50) for place, hit in zip(HITS.cumsum(), HITS, strict=True)]
    result = evaluate([photograph([square(at) for at in range(1, 11)])], [found(boxes)])
    assert result.ap.voc_11_point == pytest.approx(0.5892, abs=5e-5)
    assert result.ap.all_point == pytest.approx(ALL_POINT_AP)
    assert (result.hits, result.misses, result.false_alarms) == (7, 3, 5)
    assert (result.precision, result.recall, result.f1) == pytest.approx((7 / 12, 0.7, 14 / 22))


def random_scene(random, levels):
    """Boxes on a coarse grid: IoUs tie, and meet COCO's thresholds and area limits exactly."""

    def boxes(count):
        corners = 8 * random.integers(0, 6, (count, 2))
        return np.hstack([corners, corners + random.choice([0, 16, 32, 40, 96, 104], (count, 2))])

    faces = boxes(random.choice([0, 1, 5, 12]))
    guesses = boxes(random.choice([0, 3, 20, 130]))
    if len(faces):
        near = random.random(len(guesses)) < 0.5
        guesses[near] = faces[random.integers(len(faces), size=near.sum())]
        guesses[near, 2:] += random.choice([0, 0, 4, 8], (near.sum(), 2))
    crowds = np.flatnonzero(random.random(len(faces)) < 0.2)
    scores = random.integers(levels, size=len(guesses)) / levels
    return photograph(faces, crowds), found(guesses, scores)


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from([1, 4, 10**6]))
def test_coco_ap_is_that_of_pycocotools(seed, count, levels):
    random = np.random.default_rng(seed)
    scenes = [random_scene(random, levels) for _ in range(count)]
    scenes.append((photograph([]), found([square(0)])))  # pycocotools needs one detection
    photographs, detections = zip(*scenes, strict=True)
    ours = list(coco_ap(pool_detections(photographs, detections)).values())
    np.testing.assert_allclose(ours, pycocotools_ap(*as_coco(photographs, detections)), 0, 1e-9)


def test_a_second_box_on_a_face_is_a_false_alarm_even_beside_a_free_face():
    faces = photograph([[0, 0, 60, 60], [10, 0, 70, 60]])
    result = evaluate([faces], [found([[0, 0, 60, 60], [1, 0, 61, 60]])])
    assert (result.hits, result.false_alarms, result.ap.all_point) == (1, 1, 0.5)
    assert result.ap.coco["ap50"] == 1  # COCO alone moves on to the free face


def test_only_wider_counts_pixels_inclusively():
    result = evaluate([photograph([[0, 0, 21, 60]])], [found([[0, 0, 10, 60]])])
    assert (result.ap.all_point, result.ap.by_min_height[50]) == (0, 1)


def test_boxes_on_faces_below_a_height_are_set_aside():
    faces = photograph([square(0, 50), square(1, 30), square(2, 10), square(3, 60)], ignored=[3])
    boxes = [square(3, 60), square(1, 30), square(1, 30), square(0, 50)]
    assert ap_by_height([faces], [found(boxes)]) == pytest.approx([1, 5 / 6, 5 / 9])
    assert math.isnan(ap_by_height([faces], [found(boxes)], heights=[55])[0])


def test_wider_ap_does_not_depend_on_the_order_of_equal_scores():
    for boxes in [square(0), square(5)], [square(5), square(0)]:
        assert ap_by_height([photograph([square(0)])], [found(boxes, [1, 1])], [10]) == [0.5]


def test_boxes_inside_a_crowd_are_no_false_alarms():
    faces = photograph([square(0), [100, 0, 900, 100]], ignored=[1])
    result = evaluate([faces], [found([square(2), square(0), square(20)])])
    assert (result.faces, result.ignored_faces, result.hits, result.false_alarms) == (1, 1, 1, 1)


def test_photographs_without_detections_or_faces():
    photographs = [photograph([square(0), square(1)]), photograph([square(0)]), photograph([])]
    result = evaluate(
        photographs, [found([]), found([square(0)], [0.5]), found([square(0)], [0.9])]
    )
    assert (result.hits, result.misses, result.false_alarms) == (1, 2, 1)
    assert result.ap.all_point == pytest.approx(1 / 6)
    nothing = evaluate(photographs, [found([])] * 3)
    assert (nothing.recall, nothing.ap.all_point, nothing.ap.coco["ap"]) == (0, 0, 0)
    assert math.isnan(nothing.precision)


def test_detections_may_be_tensors_and_unsorted():
    detections = Detections(torch.tensor([square(0), square(0)]), torch.tensor([0.25, 0.75]))
    result = evaluate([photograph([square(0)])], [detections])
    assert (result.ap.all_point, result.worst_false_alarms[0].score) == (1, 0.25)


def test_bad_detections_are_refused():
    with pytest.raises(ValueError, match="detections for 0 photographs, but labels for 1"):
        ap_by_height([photograph([])], [])
    with pytest.raises(ValueError, match="finite"):
        ap_by_height([photograph([])], [found([square(0)], [math.nan])])
