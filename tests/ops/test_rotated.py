import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import ops, tv_tensors

import facedet_fast
from facedet_fast import box_convert, box_iou, fast_nms, reference, set_num_threads
from tests.ops.rotated_oracle import corners_of, hard_pairs, shapely_overlap

ROTATED = ("xywhr", "cxcywhr", "xyxyxyxy")
PAIRS = hard_pairs(200)
FIRST, SECOND = (
    torch.from_numpy(np.concatenate(part)) for part in zip(*PAIRS.values(), strict=True)
)


def random_boxes(*shape, extent=100):
    return torch.rand(*shape, 5) * torch.tensor([extent, extent, 50, 50, 360]) + 1


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([50, 50, 20, 20, 0], [50, 50, 20, 20, 45], 0.707107),
        ([50, 50, 40, 10, 30], [50, 50, 10, 40, 120], 1),
        ([0, 0, 40, 10, 30], [10, -10, 40, 10, 30], 0.263798),
        ([0, 0, 40, 10, 30], [10, 10, 40, 10, 30], 0),
        ([4, 5, 8, 10, 0], [3, 4, 6, 8, 0], 0.6),
        ([5, 5, 0, 0, 10], [5, 5, 0, 0, 10], 0),
        ([5, 5, -4, -4, 10], [5, 5, 4, 4, 10], 0),
        ([5, 5, 4, 4, math.nan], [500, 5, 4, 4, 10], math.nan),
        ([5, 5, 4, 4, 10], [5, 5, math.inf, 4, 10], math.nan),
    ],
)
def test_by_hand(run, first, second, expected):
    result = run(box_iou, torch.tensor([first]), torch.tensor([second]), "cxcywhr")
    assert result.dtype == torch.float32
    assert result.item() == pytest.approx(expected, abs=1e-6, nan_ok=True)


@pytest.fixture(
    scope="module", params=[("iou", torch.float32), ("ios", torch.float32), ("iou", torch.float64)]
)
def hard_case(request):
    metric, dtype = request.param
    first, second = FIRST.to(dtype), SECOND.to(dtype)
    return first, second, metric, shapely_overlap(corners_of(first), corners_of(second), metric)


def test_hard_pairs_match_shapely(run, hard_case):
    first, second, metric, expected = hard_case
    result = run(box_iou, first, second, "cxcywhr", metric=metric, aligned=True)
    np.testing.assert_allclose(result, expected, atol=1e-6)
    assert 0 <= result.min() <= result.max() <= 1


def test_a_box_matches_itself_exactly_and_boxes_apart_not_at_all(run):
    boxes = random_boxes(100).double()
    turned, apart = boxes + torch.tensor([0, 0, 0, 0, 180]), boxes.clone()
    apart[:, 0] += 80
    assert run(box_iou, boxes, turned, "cxcywhr", aligned=True).eq(1).all()
    assert run(box_iou, boxes, apart, "cxcywhr", aligned=True).eq(0).all()


def test_matrices_match_the_reference(run_kernel):
    sizes = st.integers(0, 150 if run_kernel.compiled else 35)

    @settings(max_examples=run_kernel.examples(25, 4))
    @given(sizes, sizes, st.sampled_from([30, 2000]), st.sampled_from(["iou", "ios"]))
    def check(rows, columns, extent, metric):
        first, second = random_boxes(2, rows, extent=extent), random_boxes(columns, extent=extent)
        first[1, 3:4, 0], second[5:6, 2] = math.nan, -1
        expected = reference.rotated_box_iou(first, second, metric, dtype="float32")
        result = run_kernel(box_iou, first, second, "cxcywhr", metric=metric)
        torch.testing.assert_close(result, expected, atol=1e-7, rtol=0, equal_nan=True)

    check()


def test_a_wide_matrix_on_threads_into_out(run_cpu):
    set_num_threads(3)
    first, second = random_boxes(70, extent=500).numpy(), random_boxes(4200, extent=500).numpy()
    out = np.full((70, 4200), np.nan, np.float32)
    assert box_iou(first, second, "cxcywhr", out=out) is out
    assert np.array_equal(out, box_iou(first[:, None], second[None], "cxcywhr", aligned=True))


def test_corners_far_away_are_not_rounded_to_float32(run):
    first, second = (torch.from_numpy(boxes).float() for boxes in PAIRS["far away"])
    corners = [
        corners_of(boxes) + (boxes[:, None, :2].numpy() - corners_of(boxes)[:, :1])
        for boxes in (first, second)
    ]
    result = run(box_iou, first, second, "xywhr", aligned=True)
    np.testing.assert_allclose(result, shapely_overlap(*corners), atol=1e-6)


@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize("aligned", [False, True])
def test_gradients_match_finite_differences(run, aligned, metric):
    first, second = (random_boxes(5, extent=25).double().requires_grad_() for _ in range(2))
    first.data[0, 4], second.data[0, 4] = 0, 90  # parallel edges

    def overlap(*boxes):
        return run(box_iou, *boxes, "cxcywhr", metric=metric, aligned=aligned)

    assert torch.autograd.gradcheck(overlap, (first, second), fast_mode=True)


def gradients(run, first, second, fmt="cxcywhr", **options):
    leaves = [torch.as_tensor(boxes).clone().requires_grad_() for boxes in (first, second)]
    return torch.autograd.grad(run(box_iou, *leaves, fmt, **options).sum(), leaves)


@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize("kind", ["anywhere", "near", "identical", "inside", "slivers", "far away"])
def test_gradients_match_the_reference(run_cpu, kind, metric):
    def run_reference(op, *arguments, **options):
        return op(*arguments, **options, backend="reference")

    options = {"metric": metric, "aligned": True}
    expected = gradients(run_reference, *PAIRS[kind], **options)
    torch.testing.assert_close(gradients(run_cpu, *PAIRS[kind], **options), expected)


@pytest.mark.parametrize("fmt", ROTATED)
def test_gradients_are_finite_on_hard_and_empty_boxes(run, fmt):
    empty = torch.tensor([[5.0, 5, 0, 0, 10], [5, 5, 0, 3, 0]])
    boxes = (
        box_convert(torch.cat([part[::20], empty]), "cxcywhr", fmt) for part in (FIRST, SECOND)
    )
    assert all(grad.isfinite().all() for grad in gradients(run, *boxes, fmt, aligned=True))


def test_descending_the_loss_finds_the_box():
    truth = torch.tensor([[50.0, 50, 40, 10, 30]])
    box = torch.tensor([[55.0, 45, 25, 20, 10]], requires_grad=True)
    optimizer = torch.optim.Adam([box], 0.2)
    for _ in range(250):
        optimizer.zero_grad()
        (1 - box_iou(box, truth, "cxcywhr", aligned=True)).sum().backward()
        optimizer.step()
    torch.testing.assert_close(box.detach(), truth, atol=0.5, rtol=0)


@pytest.mark.parametrize("target", ROTATED)
@pytest.mark.parametrize("source", ROTATED)
def test_conversions_match_torchvision(source, target):
    boxes = ops.box_convert(random_boxes(2, 20).double(), "cxcywhr", source)
    expected = ops.box_convert(boxes, source, target)
    torch.testing.assert_close(box_convert(boxes, source, target), expected)
    np.testing.assert_allclose(box_convert(boxes.numpy(), source, target), expected, atol=1e-9)
    assert box_convert(boxes.half(), source, target).dtype == torch.float16


def test_corners_may_run_either_way_round():
    corners = corners_of(PAIRS["near"][0])
    forwards, backwards = corners.reshape(-1, 8), corners[:, ::-1].reshape(-1, 8)
    np.testing.assert_allclose(box_iou(forwards, backwards, "xyxyxyxy", aligned=True), 1)


def test_upright_boxes_become_rotated_but_not_the_reverse():
    box = np.array([[10, 20, 30, 60]], np.uint8)
    assert box_convert(box, "xyxy", "cxcywhr").tolist() == [[20, 40, 20, 40, 0]]
    assert box_convert(box, "xywh", "xyxyxyxy").tolist() == [[10, 20, 40, 20, 40, 80, 10, 80]]
    with pytest.raises(ValueError, match="cannot hold a rotated"):
        box_convert(np.ones((1, 5)), "cxcywhr", "xyxy")


@pytest.mark.parametrize("fmt", ROTATED)
def test_bounding_boxes_are_read_in_their_own_format(fmt):
    boxes, scores = random_boxes(30), torch.rand(30)
    own = tv_tensors.BoundingBoxes(
        box_convert(boxes, "cxcywhr", fmt), format=fmt.upper(), canvas_size=(99, 99)
    )
    assert torch.equal(fast_nms(own, scores, 0.2), fast_nms(boxes, scores, 0.2, fmt="cxcywhr"))
    expected = ops.box_iou(boxes, torch.tensor([[40.0, 40, 60, 40, 0]]), "cxcywhr")
    upright = torch.tensor([[10.0, 20, 70, 60]])
    torch.testing.assert_close(box_iou(own, upright), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["generalized_box_iou", "match_boxes", "soft_nms"])
def test_other_ops_say_which_take_rotated_boxes(name):
    with pytest.raises(ValueError, match="only box_iou"):
        getattr(facedet_fast, name)(np.ones((2, 5)), np.ones((2, 5)), fmt="cxcywhr")
