"""NMS and merging by the smaller box, and NMS of rotated boxes."""

import math
import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import tv_tensors

from facedet_fast import (
    batched_nms,
    box_convert,
    box_iou,
    fast_nms,
    merge_boxes,
    padded_nms,
    reference,
    set_num_threads,
)
from facedet_fast.profiling.workloads import make_boxes
from tests.ops.test_nms import THRESHOLDS, scene

A = [0, 0, 10, 10]
METRICS = st.sampled_from(["iou", "ios"])


def for_random_scenes(runner, check, examples=30, largest=500):
    examples, largest = (examples, largest) if runner.compiled else (3, 280)

    @settings(max_examples=examples)
    @given(
        st.integers(0, 2**32),
        st.integers(1, 40) | st.integers(largest // 2, largest),
        THRESHOLDS,
        METRICS,
    )
    def each(seed, count, threshold, metric):
        classes = torch.arange(count) ** 2 % 3 if seed % 2 else None
        check(*scene(seed, count), threshold, classes, metric)

    each()


def with_angles(boxes):
    degrees = torch.rand(*boxes.shape[:-1], 1, dtype=boxes.dtype) * 720 - 360
    return torch.cat([box_convert(boxes, "xyxy", "cxcywh"), degrees], dim=-1)


def test_overlap_by_the_smaller_box(run):
    first, second = (
        scene(1, 70)[0].float(),
        torch.tensor([A, [2, 2, 4, 4], [5, 0, 25, 10], [3, 3, 3, 9]]),
    )
    assert run(box_iou, second[:1], second, metric="ios").tolist() == [[1, 1, 0.5, 0]]
    expected = reference.box_iou(first, first, "ios")
    torch.testing.assert_close(
        run(box_iou, first, first, metric="ios"), expected, atol=0, rtol=0, equal_nan=True
    )


@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize(("rows", "columns"), [(250, 3001), (450, 1001), (450, 391), (450, 197)])
def test_sparse_matrices_on_every_width_of_vector(run_cpu, rows, columns, metric):
    set_num_threads(1)
    boxes = torch.from_numpy(make_boxes("scattered", 4000)[0])
    first, second = boxes[:rows], boxes[:columns]
    out = run_cpu(box_iou, first, second, metric=metric, out=torch.full((rows, columns), math.nan))
    assert torch.equal(out, reference.box_iou(first, second, metric))


def test_gradient_by_the_smaller_box(run):
    boxes = torch.from_numpy(make_boxes("clustered", 10)[0]).double()
    leaves = [part.clone().requires_grad_() for part in boxes.chunk(2)]
    assert torch.autograd.gradcheck(
        lambda *pair: run(box_iou, *pair, metric="ios"), leaves, fast_mode=True
    )


@pytest.mark.parametrize(
    ("boxes", "threshold", "expected"),
    [
        ([[4, 4, 5, 5], A], 0.5, [0]),
        ([A, [4, 4, 5, 5]], 0.99, [0]),
        ([A, [4, 4, 5, 5]], 1, [0, 1]),
        ([A, [5, 0, 25, 10]], 0.5, [0, 1]),
        ([A, [10, 0, 20, 10], [9, 9, 99, 99]], 0, [0, 1]),
        (
            [[0, 0, math.inf, math.inf], [0, math.nan, 9, 9], [9, 9, 1, 1], [5, 5, 5, 5], A, A],
            0,
            [0, 1, 2, 3, 4],
        ),
    ],
)
def test_nms_by_the_smaller_box_by_hand(run_nms, boxes, threshold, expected):
    scores = -torch.arange(len(boxes))
    assert (
        run_nms(fast_nms, torch.tensor(boxes), scores, threshold, metric="ios").tolist() == expected
    )


def test_nms_by_the_smaller_box_matches_its_reference(run_kernel):
    def check(boxes, scores, threshold, classes, _):
        floor, limit = float(scores.quantile(0.2)), [40, 999][len(boxes) % 2]
        batch = boxes[None], scores[None], threshold
        options = {"idxs": classes if classes is None else classes[None], "metric": "ios"}
        options |= {"score_threshold": floor, "max_output": limit}
        torch.testing.assert_close(
            run_kernel(padded_nms, *batch, **options), reference.padded_nms(*batch, **options)
        )

    for_random_scenes(run_kernel, check)


def test_rotated_nms_matches_its_reference(run_kernel):
    def check(boxes, scores, threshold, classes, metric):
        boxes = with_angles(boxes)
        classes = torch.zeros(len(boxes)) if classes is None else classes
        kept = run_kernel(
            batched_nms, boxes, scores, classes, threshold, metric=metric, fmt="cxcywhr"
        )
        # Greedy NMS has one answer: a box is kept unless an earlier kept box suppresses it.
        order = scores.argsort(descending=True, stable=True)
        hits = reference.rotated_box_iou(boxes[kept], boxes[order], metric) > threshold
        hits &= classes[kept, None] == classes[order]
        hits &= order.argsort()[kept, None] < torch.arange(len(boxes))
        assert torch.equal(kept, order[~hits.any(dim=0)])

    for_random_scenes(run_kernel, check, examples=20, largest=300)


def test_rotated_nms_on_a_batch(run_nms):
    boxes = torch.tensor(
        [[5, 5, 10, 10, 0], [15, 5, 10, 10, 90], [5, 5, 10, 10, 180], [5, 5, 0, 4, 0]]
    )
    batch, scores = torch.stack([boxes, boxes.flip(0)]), -torch.arange(4).expand(2, 4)
    indices, counts = run_nms(padded_nms, batch, scores, 0, max_output=4, fmt="cxcywhr")
    assert (indices.tolist(), counts.tolist()) == ([[0, 1, 3, -1], [0, 1, 2, -1]], [3, 3])
    assert run_nms(fast_nms, torch.empty(0), torch.empty(0), 0.5, fmt="xyxyxyxy").tolist() == []


def test_many_rotated_boxes_without_a_turn_are_suppressed_as_upright_ones(run_cpu):
    boxes, scores = make_boxes("mixed", 50_000)
    boxes = boxes.astype(float)
    turned = box_convert(boxes, "xyxy", "cxcywhr")
    assert np.array_equal(
        fast_nms(turned, scores, 0.45, fmt="cxcywhr"), fast_nms(boxes, scores, 0.45)
    )


def test_rotated_nms_across_tritons_chunks(monkeypatch):
    kernels = pytest.importorskip("facedet_fast.kernels.nms")
    monkeypatch.setattr(kernels, "LIMITS", kernels.Limits(one_launch=128, chunk=128, kept_shares=2))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    boxes, scores = map(torch.from_numpy, make_boxes("clustered", 150))
    boxes, options = with_angles(boxes), {"fmt": "cxcywhr", "metric": "ios"}
    kept = fast_nms(boxes.to(device), scores.to(device), 0.8, **options, backend="triton")
    assert torch.equal(kept.cpu(), fast_nms(boxes, scores, 0.8, **options))


def test_many_boxes_merge_into_those_that_nms_keeps(run_cpu):
    boxes, scores = make_boxes("clustered", 50_000)
    kept, (_, best, groups) = fast_nms(boxes, scores, 0.6), merge_boxes(boxes, scores, 0.6)
    assert np.array_equal(best, scores[kept])
    assert box_iou(boxes, boxes[kept[groups]], aligned=True).min() > 0.6


def specks_and_giants(count, giants_at):
    """Tiny boxes that are all kept, and then as many huge ones that are nearly the same."""
    rng = np.random.default_rng(0)
    specks = np.stack(np.divmod(np.arange(count), 300), axis=1) * 3.0
    giants = rng.random((count, 2)) + giants_at
    boxes = np.concatenate([np.c_[specks, specks + 1], np.c_[giants, giants + 5000]])
    return boxes.astype(np.float32), -np.arange(2.0 * count)


@pytest.mark.parametrize(("giants_at", "kept_giants"), [(-1000, 0), (1000, 1)])
def test_mixed_sizes_do_not_take_quadratic_time(giants_at, kept_giants):
    def seconds(count):
        boxes, scores = specks_and_giants(count, giants_at)
        start = time.process_time()
        assert len(fast_nms(boxes, scores, 0.5, metric="ios")) == count + kept_giants
        return time.process_time() - start

    assert seconds(96_000) < 80 * seconds(6000)  # 16 if linear, and 256 if quadratic


@pytest.mark.parametrize("method", ["union", "weighted"])
def test_merging_matches_its_reference(run_kernel, method):
    def check(boxes, scores, threshold, classes, metric):
        options = {"idxs": classes, "metric": metric, "method": method}
        merged, leaders, groups = reference.merge_boxes(boxes, scores, threshold, **options)
        result = run_kernel(merge_boxes, boxes, scores, threshold, **options)
        torch.testing.assert_close(result, (merged, scores[leaders], groups), equal_nan=True)

    for_random_scenes(run_kernel, check, examples=15)


def test_a_box_joins_the_first_leader_and_not_the_nearest(run):
    boxes = torch.tensor([[7, 0, 17, 10], [6, 0, 16, 10], A])
    merged, scores, groups = run(merge_boxes, boxes, torch.tensor([2, 1, 3]), 0.2)
    assert merged.tolist() == [[0, 0, 16, 10], [7, 0, 17, 10]]
    assert (scores.tolist(), scores.dtype, groups.tolist()) == ([3, 2], torch.int64, [1, 0, 0])


@pytest.mark.parametrize(
    ("scores", "left"),
    [
        ([3, 1], 0.5),
        ([3, -1], 0),
        ([0, 0], 0),
        ([-2, -1], 2),
        ([math.inf, 1], 0),
        ([1, math.nan], 2),
    ],
)
def test_weights(run, scores, left):
    boxes = torch.tensor([A, [2, 0, 12, 10]])
    merged, _, _ = run(merge_boxes, boxes, torch.tensor(scores), 0.5, method="weighted")
    assert merged.tolist() == [[left, 0, left + 10, 10]]


def test_merged_boxes_come_back_in_their_own_format():
    boxes, scores = np.array([[5, 5, 10, 10], [7, 5, 10, 10]]), np.array([0.9, 0.8])
    assert merge_boxes(boxes, scores, 0.5, fmt="cxcywh")[0].tolist() == [[6, 5, 12, 10]]
    own = tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=(99, 99))
    assert merge_boxes(own, torch.tensor(scores), 0.5)[0].tolist() == [[5, 5, 12, 10]]


def test_merging_nothing(run):
    result = run(merge_boxes, torch.empty(0, 4), torch.empty(0), 0.5)
    assert [part.shape for part in result] == [(0, 4), (0,), (0,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mean"}, "method"),
        ({"metric": "IOS"}, "metric"),
        ({"fmt": "cxcywhr"}, "rotated"),
        ({"idxs": np.ones(3)}, "idxs"),
    ],
)
def test_merging_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        merge_boxes(np.ones((2, 4)), np.ones(2), 0.5, **options)
