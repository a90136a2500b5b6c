import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import ops

from facedet_fast import batched_nms, fast_nms, padded_nms, reference, set_num_threads, soft_nms
from facedet_fast.profiling.workloads import BOX_LAYOUTS, make_boxes
from tests.ops.nms_oracle import oracle_nms, per_class_nms

THRESHOLDS = st.sampled_from([0, 1e-6, 0.25, 0.3, 1 / 3, 0.45, 0.5, 0.7, 0.99, 1]) | st.floats(0, 1)


def scene(seed, count):
    """Boxes and scores with ties, IoUs exactly at a threshold, extreme scales and broken boxes."""
    rng = np.random.default_rng(seed)
    boxes, scores = (a.astype(float) for a in make_boxes(rng.choice(BOX_LAYOUTS), count, seed))
    centres, half = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    centres = (centres - np.median(centres)) * rng.choice([1, 0.3, 0.03])
    half *= np.exp(rng.normal(0, rng.choice([0, 0, 1, 6]), half.shape))
    boxes = np.concatenate([centres - half, centres + half], axis=1)
    if rng.random() < 0.4:
        boxes = (boxes / 8).round()
    boxes = (boxes + rng.choice([0, 0, 0, 1e7, 1e13])) * rng.choice(
        [1, 1, 1, 1e-3, 1e-23, 1e9, 3e17]
    )
    if rng.random() < 0.3:
        broken = rng.random(boxes.shape) < 0.02
        boxes[broken] = rng.choice([np.nan, np.inf, -np.inf, 0, 3e38], broken.sum())
    scores = [scores, (scores * 9).round(), (scores - 0.5) ** 9, 1 + scores * 1e-6][rng.integers(4)]
    dtype = torch.float64 if rng.random() < 0.25 else torch.float32
    return torch.from_numpy(boxes).to(dtype), torch.from_numpy(scores).to(dtype)


def for_random_scenes(runner, check):
    examples, largest = (150, 6000) if runner.compiled else (12, 300)
    counts = st.integers(1, 300) | st.integers(1, largest) | st.integers(largest // 2, largest)

    @settings(max_examples=examples)
    @given(st.integers(0, 2**32), counts, THRESHOLDS)
    def each(seed, count, threshold):
        check(*scene(seed, count), threshold)

    each()


def test_fast_nms_gives_torchvisions_indices(run_nms):
    def check(boxes, scores, threshold):
        expected = ops.nms(boxes, scores, threshold)
        assert torch.equal(run_nms(fast_nms, boxes, scores, threshold), expected)

    for_random_scenes(run_nms, check)


def test_batched_nms_is_nms_within_each_class(run_nms):
    def check(boxes, scores, threshold):
        classes = torch.arange(len(boxes)) ** 2 % [2, 7, 80][len(boxes) % 3] * 2**33 - 5
        floor, limit = float(scores.quantile(0.2)), [1, 40, 10**6, 10**6][len(boxes) % 4]
        expected = per_class_nms(boxes, scores, classes, threshold)
        options = {"score_threshold": floor, "max_output": limit}
        kept = run_nms(batched_nms, boxes, scores, classes, threshold, **options)
        assert torch.equal(kept, expected[scores[expected] > floor][:limit])

    for_random_scenes(run_nms, check)


@pytest.mark.parametrize("max_output", [5, 300])
@pytest.mark.parametrize("with_classes", [False, True])
def test_padded_nms_matches_its_reference(run_nms, max_output, with_classes):
    set_num_threads(3)
    images = [make_boxes(layout, 230) for layout in BOX_LAYOUTS]
    boxes, scores = (torch.from_numpy(np.stack(part)) for part in zip(*images, strict=True))
    scores[1] = 0
    idxs = torch.randint(3, scores.shape) if with_classes else None
    options = {"max_output": max_output, "idxs": idxs, "score_threshold": 0.1}
    expected = reference.padded_nms(boxes, scores, 0.4, **options)
    torch.testing.assert_close(run_nms(padded_nms, boxes, scores, 0.4, **options), expected)


@pytest.mark.parametrize(
    ("layout", "count"), [("scattered", 1_000_000), ("clustered", 400_000), ("mixed", 70_000)]
)
def test_very_many_boxes(run_nms, layout, count):
    if not run_nms.compiled:
        pytest.skip("too large")
    boxes, scores, expected = large_case(layout, count)
    assert np.array_equal(run_nms(fast_nms, boxes, scores, 0.45), expected)


@functools.cache
def large_case(layout, count):
    boxes, scores = make_boxes(layout, count)
    return torch.from_numpy(boxes), torch.from_numpy(scores), oracle_nms(boxes, scores, 0.45)


@pytest.mark.parametrize("method", ["gaussian", "linear"])
def test_soft_nms_matches_its_reference(run_cpu, method):
    @settings(max_examples=15)
    @given(st.integers(0, 2**32), st.integers(1, 400), THRESHOLDS)
    def check(seed, count, threshold):
        boxes, scores = scene(seed, count)
        options = {"method": method, "sigma": 0.3, "iou_threshold": threshold}
        expected = reference.soft_nms(boxes, scores, **options)
        torch.testing.assert_close(run_cpu(soft_nms, boxes, scores, **options), expected)

    check()


@pytest.mark.parametrize(("method", "decay"), [("linear", 0.5), ("gaussian", np.exp(-0.5))])
def test_soft_nms_by_hand(method, decay):
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 5], [50, 50, 60, 60]])
    kept, scores = soft_nms(boxes, np.array([0.9, 0.8, 0.6]), method=method)
    assert kept.tolist() == [0, 2, 1]
    assert scores == pytest.approx([0.9, 0.6, 0.8 * decay])


def test_soft_nms_says_where_it_runs():
    with pytest.raises(ValueError, match="only on the CPU"):
        soft_nms(torch.zeros(1, 4), torch.ones(1), backend="triton")
