"""NMS beside its reference and its peers, through the public functions."""

from functools import cache

import numpy as np
import pytest

from benchmarks.peers import BATCHED_NMS, NMS
from benchmarks.workloads import detector_candidates
from facedet_fast import batched_nms, fast_nms
from facedet_fast.profiling.peers import as_tensors
from facedet_fast.profiling.workloads import make_boxes
from tests.ops.nms_oracle import oracle_nms, per_class_nms

CASES = [
    *(
        (layout, n)
        for n in (100, 1000, 12_005, 100_000, 10**6)
        for layout in ("clustered", "scattered")
    ),
    *((layout, n) for n in (12_005, 100_000) for layout in ("thin", "mixed", "outlier")),
    ("detector", 12_005),
]
# Beyond these, one call takes seconds.
LARGEST = {"reference": 1000, "torchvision": 12_005, "OpenCV": 12_005, "powerboxes": 12_005}


@cache
def scenes(layout, count):
    if layout == "detector":
        return [detector_candidates(count, mirrored) for mirrored in (False, True)]
    return [make_boxes(layout, count, seed) for seed in range(max(30_000 // count, 1))]


@cache
def expected_indices(layout, count, threshold):
    return oracle_nms(*scenes(layout, count)[0], threshold)


@pytest.mark.parametrize("name", NMS)
@pytest.mark.parametrize("threshold", [0.3, 0.45, 0.7])
@pytest.mark.parametrize(("layout", "count"), CASES)
def test_nms(time_calls, layout, count, threshold, name):
    if count > LARGEST.get(name, count):
        pytest.skip(f"{name} takes too long")
    function, prepare = NMS[name]()
    inputs = [prepare(*scene, threshold) for scene in scenes(layout, count)]
    kept, expected = np.asarray(function(*inputs[0])), expected_indices(layout, count, threshold)
    if prepare is as_tensors or function is fast_nms:
        assert np.array_equal(kept, expected)
    else:  # the other peers round, and break ties, in their own ways
        assert len(np.setxor1d(kept.astype(int), expected)) <= 0.002 * count
    time_calls(f"nms: {count:,} {layout} at {threshold}", name, function, inputs)


@pytest.mark.parametrize("name", BATCHED_NMS)
@pytest.mark.parametrize("classes", [80, 1203])
def test_batched_nms(time_calls, classes, name):
    function, prepare = BATCHED_NMS[name]()
    labels = np.random.default_rng(0).integers(classes, size=5000)
    inputs = [prepare(*scene, labels, 0.45) for scene in scenes("clustered", 5000)]
    kept, expected = np.asarray(function(*inputs[0])), per_class_nms(*as_tensors(*inputs[0]))
    assert np.array_equal(np.sort(kept), expected.sort().values)
    assert function is not batched_nms or np.array_equal(kept, expected)
    time_calls(f"batched_nms: 5,000 in {classes:,} classes", name, function, inputs)
