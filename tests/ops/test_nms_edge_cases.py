from math import inf, nan

import numpy as np
import pytest
import torch
from torchvision import tv_tensors

from facedet_fast import batched_nms, fast_nms, padded_nms

A = [0, 0, 10, 10]
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
INERT = [[5, 5, 5, 9], [9, 9, 1, 1], [9, 1, 1, 9], [0, nan, 10, 10], [0, 0, inf, 10], [-inf] * 4]


def descending(count):
    return torch.arange(count, 0, -1.0)


@pytest.mark.parametrize(
    ("boxes", "dtype", "threshold", "expected"),
    [
        ([A, [3, 0, 13, 10], [6, 0, 16, 10]], F32, 0.5, [0, 2]),
        ([A, [0, 0, 3, 10]], F32, 0.3, [0]),
        ([A, [0, 0, 3, 10]], F64, 0.3, [0, 1]),
        ([[0, 0, 0.2, 0.7], [0, 0, 0.4, 0.7]], F32, 0.5, [0, 1]),
        ([[0, 0, 100, 1], [0, 0, 210, 1]], F32, 0.45, [0]),
        ([A, [9.99, 9.99, 20, 20], [10, 0, 20, 9]], F32, 0, [0, 2]),
        ([A, A], F32, 1, [0, 1]),
        ([*INERT, A, *INERT, A], F32, 0, list(range(13))),
        ([[0, 0, 300, 300]] * 2, F16, 0.5, [0]),
        ([A, A], BF16, 0.5, [0]),
        ([[0, 0, 200, 200]] * 2, torch.uint8, 0.5, [0]),
        ([[i, i, 20 + i, 20 + i] for i in range(5)], F32, 0.5, [0, 4]),
    ],
)
def test_boxes(run_nms, boxes, dtype, threshold, expected):
    kept = run_nms(fast_nms, torch.tensor(boxes, dtype=dtype), descending(len(boxes)), threshold)
    assert kept.tolist() == expected


@pytest.mark.parametrize(
    ("boxes", "dtype", "classes", "expected"),
    [
        ([[-100, -100, 10, 10]] * 2, F32, [0, 1], [0, 1]),
        ([A, A, [0, 0, 1e9, 1e9]], F32, [1, 1, 0], [0, 2]),
        ([A, A], F32, [2**24, 2**24 + 1], [0, 1]),
        ([A, A, A], F32, [-(2**63), 2**63 - 1, -(2**63)], [0, 1]),
        ([A, A, A, A], F32, [0.0, -0.0, 0.5, 1.0], [0, 2, 3]),
        ([A, A, [630, 630, 640, 640]], F16, [79, 79, 0], [0, 2]),
    ],
)
def test_classes(run_nms, boxes, dtype, classes, expected):
    arrays = torch.tensor(boxes, dtype=dtype), descending(len(boxes)), torch.tensor(classes)
    assert run_nms(batched_nms, *arrays, 0.5).tolist() == expected


def disjoint(count):
    return torch.tensor(A, dtype=F32) + 20 * torch.arange(count)[:, None]


def test_ties_go_to_the_lowest_index(run_nms):
    assert run_nms(fast_nms, torch.tensor([A] * 3, dtype=F32), torch.ones(3), 0.5).tolist() == [0]
    kept = run_nms(batched_nms, disjoint(1001), torch.ones(1001), torch.arange(1001) % 7, 0.5)
    assert kept.tolist() == list(range(1001))


@pytest.mark.parametrize("dtype", [F16, F32, F64])
def test_order_of_special_scores(run_nms, dtype):
    scores = torch.tensor([-0.0, inf, 0.0, nan, -inf, -0.0, -nan, -1], dtype=dtype)
    assert run_nms(fast_nms, disjoint(8), scores, 0.5).tolist() == [3, 6, 1, 0, 2, 5, 7, 4]


def test_scores_keep_their_precision(run_nms):
    for scores in torch.tensor([1, 1 + 1e-12], dtype=F64), torch.tensor([2**24, 2**24 + 1]):
        assert run_nms(fast_nms, disjoint(2), scores, 0.5).tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [F16, F32, F64])
def test_score_threshold_is_strict(run_nms, dtype):
    scores = torch.tensor([0.3, 0.31, nan, 0.1], dtype=dtype)
    assert run_nms(fast_nms, disjoint(4), scores, 0.5, score_threshold=0.3).tolist() == [1]


@pytest.mark.parametrize(("limit", "expected"), [(0, []), (2, [0, 2]), (10**12, [0, 2, 3])])
def test_max_output_cuts_after_suppression(run_nms, limit, expected):
    boxes = disjoint(3)[[0, 0, 1, 2]]
    assert run_nms(fast_nms, boxes, descending(4), 0.5, max_output=limit).tolist() == expected


def test_no_boxes(run_nms):
    kept = run_nms(fast_nms, torch.empty(0, 4), torch.empty(0), 0.5)
    assert (kept.shape, kept.dtype) == ((0,), torch.int64)
    indices, counts = run_nms(
        padded_nms, torch.empty(2, 0, 4), torch.empty(2, 0), 0.5, max_output=1
    )
    assert (indices.tolist(), counts.tolist()) == ([[-1], [-1]], [0, 0])


def test_many_copies_of_one_box(run_nms):
    if not run_nms.compiled:
        pytest.skip("too large")
    boxes = torch.tensor([A], dtype=F32).repeat(33_000, 1)
    assert run_nms(fast_nms, boxes, descending(33_000), 0.5).tolist() == [0]


TABLE = [[*A, 0.5, 0], [1, 0, 11, 10, 0.9, 0], [30, 30, 40, 40, 0.7, 0]]


def test_views_and_gradients(run_nms):
    table = torch.tensor(TABLE)
    for rows in table, table.T.contiguous().T, table.clone().requires_grad_():
        assert run_nms(fast_nms, rows[:, :4], rows[:, 4], 0.5).tolist() == [1, 2]


@pytest.mark.parametrize("backend", [None, "reference"])
def test_numpy_arrays_of_every_form(backend):
    table = np.array(TABLE, np.float32)
    read_only = np.frombuffer(table.tobytes(), np.float32).reshape(3, 6)
    unaligned = np.frombuffer(b"." + table.tobytes(), np.float32, offset=1).reshape(3, 6)
    backwards = table[::-1].copy()[::-1]
    for rows in (
        table,
        read_only,
        unaligned,
        backwards,
        table.astype(">f4"),
        np.asfortranarray(table),
    ):
        kept = fast_nms(rows[:, :4], rows[:, 4], np.float32(0.5), backend=backend)
        assert (type(kept), kept.dtype, kept.tolist()) == (np.ndarray, np.int64, [1, 2])


def test_formats(run_nms):
    boxes, scores = torch.tensor([[100, 100, 10, 10], [101, 100, 10, 10.0]]), descending(2)
    carried = tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=(200, 200))
    assert run_nms(fast_nms, boxes, scores, 0.5).tolist() == [0, 1]
    assert run_nms(fast_nms, boxes, scores, 0.5, fmt="cxcywh").tolist() == [0]
    assert run_nms(fast_nms, carried, scores, 0.5).tolist() == [0]


BOXES, SCORES = disjoint(3), descending(3)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((BOXES, SCORES, nan), {}, ValueError, "iou_threshold .* got nan"),
        ((BOXES, SCORES, -0.1), {}, ValueError, "iou_threshold .* got -0.1"),
        ((BOXES, SCORES, "0.5"), {}, TypeError, "iou_threshold must be a number"),
        ((BOXES[:, :3], SCORES, 0.5), {}, ValueError, r"boxes .* got \[3, 3\]"),
        ((BOXES[None], SCORES, 0.5), {}, ValueError, r"boxes .* got \[1, 3, 4\]"),
        ((BOXES, SCORES[:2], 0.5), {}, ValueError, r"scores .*\[3\].* got \[2\]"),
        ((BOXES, SCORES.to("meta"), 0.5), {}, ValueError, "scores is a tensor on meta"),
        ((BOXES, SCORES.numpy(), 0.5), {}, ValueError, "scores is a NumPy array"),
        ((BOXES.tolist(), SCORES, 0.5), {}, TypeError, "boxes .* got list"),
        ((BOXES.cfloat(), SCORES, 0.5), {}, TypeError, "boxes .* real"),
        ((BOXES, SCORES, 0.5), {"max_output": -1}, ValueError, "max_output"),
        ((BOXES, SCORES, 0.5), {"fmt": "xywhr"}, ValueError, r"shape \[N,5\]"),
        ((BOXES, SCORES, 0.5), {"metric": "iof"}, ValueError, "metric"),
        ((BOXES, SCORES, 0.5), {"backend": "gpu"}, ValueError, "backend .* got 'gpu'"),
        ((BOXES, SCORES, 0.5), {"backend": "cuda"}, ValueError, "needs CUDA tensors"),
    ],
)
def test_bad_arguments_are_named(arguments, options, error, message):
    with pytest.raises(error, match=message):
        fast_nms(*arguments, **options)
