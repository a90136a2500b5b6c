"""Merging beside SAHI's and supervision's, and NMS by the smaller box.

The peers are timed on finding the groups alone, and `merge_boxes` also builds their boxes.
"""

from functools import cache, partial

import numpy as np
import pytest

from facedet_fast import fast_nms, merge_boxes
from facedet_fast.profiling.workloads import make_boxes

THRESHOLD = 0.5


@cache
def scene(layout, count, seed=0):
    """With distinct scores, as each library breaks ties in its own way."""
    scores = np.random.default_rng(seed).permutation(count) + 1
    return make_boxes(layout, count, seed)[0], (scores / count).astype(np.float32)


def group_finder(name, metric):
    """A function of [N,6] predictions, and one that turns its result into lists of indices."""
    if name == "supervision":
        supervision = pytest.importorskip("supervision")
        overlap = supervision.OverlapMetric(metric.upper())
        return partial(
            supervision.box_non_max_merge, iou_threshold=THRESHOLD, overlap_metric=overlap
        ), list
    combine = pytest.importorskip("sahi.postprocess.combine")
    pytest.importorskip("sahi.postprocess.backends").set_postprocess_backend(
        name.split()[1].lower()
    )
    find = partial(combine.greedy_nmm, match_metric=metric.upper(), match_threshold=THRESHOLD)
    return find, lambda groups: [[leader, *others] for leader, others in groups.items()]


@pytest.mark.parametrize("name", ["ours", "SAHI NumPy", "SAHI Numba", "supervision"])
@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize("layout", ["clustered", "scattered", "mixed"])
def test_merge_boxes(time_calls, layout, metric, name):
    scenes = [scene(layout, 5000, seed) for seed in range(4)]
    function, inputs = partial(merge_boxes, iou_threshold=THRESHOLD, metric=metric), scenes
    merged, _, groups = function(*scenes[0])
    assert len(merged) == len(fast_nms(*scenes[0], THRESHOLD, metric=metric))
    if name != "ours":
        function, as_lists = group_finder(name, metric)
        inputs = [(np.c_[boxes, scores, np.zeros_like(scores)],) for boxes, scores in scenes[:1]]
        theirs = np.full(len(groups), -1)
        for group, members in enumerate(as_lists(function(*inputs[0]))):
            theirs[members] = group
        assert np.array_equal(groups, theirs)
    time_calls(f"merge_boxes: 5,000 {layout} by {metric}", name, function, inputs)


def test_unions_equal_supervisions():
    supervision = pytest.importorskip("supervision")
    boxes, scores = scene("clustered", 1000)
    theirs = supervision.Detections(boxes, confidence=scores).with_nmm(THRESHOLD, True, "IOS")
    assert np.array_equal(merge_boxes(boxes, scores, THRESHOLD, metric="ios")[0], theirs.xyxy)


def test_unions_equal_sahis():
    """SAHI drops a member that no longer matches the union so far. Here there is none."""
    combine = pytest.importorskip("sahi.postprocess.combine")
    prediction = pytest.importorskip("sahi.prediction").ObjectPrediction
    boxes, scores = scene("clustered", 1000)
    given = [
        prediction(box, category_id=0, category_name="face", score=score)
        for box, score in zip(boxes.tolist(), scores.tolist(), strict=True)
    ]
    theirs = combine.GreedyNMMPostprocess(THRESHOLD, "IOS")(given)
    merged, best, _ = merge_boxes(boxes, scores, THRESHOLD, metric="ios")
    assert merged.tolist() == [list(each.bbox.to_xyxy()) for each in theirs]
    assert best.tolist() == [each.score.value for each in theirs]


@pytest.mark.parametrize("count", [12_005, 100_000, 10**6])
@pytest.mark.parametrize("layout", ["clustered", "mixed"])
def test_nms_by_the_smaller_box(time_calls, layout, count):
    function = partial(fast_nms, iou_threshold=THRESHOLD, metric="ios")
    boxes, scores = scene(layout, count)
    kept = function(boxes, scores)
    assert len(function(boxes[kept], scores[kept])) == len(kept) < count
    time_calls(f"nms_ios: {count:,} {layout}", "ours", function, [(boxes, scores)])
