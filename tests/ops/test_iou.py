from math import nan

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import ops, tv_tensors

import facedet_fast
from facedet_fast import box_convert, box_iou, match_boxes, reference, set_num_threads

A = [0, 0, 10, 10]
FORMS = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]
FORMATS = ["xyxy", "xywh", "cxcywh"]


def random_boxes(*shape, dtype=torch.float32):
    corner = torch.rand(*shape, 2, dtype=dtype) * 100 - 30
    return torch.cat([corner, corner + 1 + torch.rand(*shape, 2, dtype=dtype) * 60], dim=-1)


@pytest.mark.parametrize("name", FORMS)
def test_matches_torchvision(run, name):
    sizes = st.integers(0, 20) | st.integers(0, 1500 if run.compiled else 100)

    @settings(max_examples=40 if run.compiled else 6)
    @given(sizes, sizes, st.sampled_from([torch.float32, torch.float64]), st.integers(1, 3))
    def check(rows, columns, dtype, threads):
        set_num_threads(threads)
        first, second = random_boxes(rows, dtype=dtype), random_boxes(columns, dtype=dtype)
        out = torch.full((rows, columns), nan, dtype=dtype)
        result = run(getattr(facedet_fast, name), first, second, out=out)
        slack = 8 * torch.finfo(dtype).eps
        torch.testing.assert_close(result, getattr(ops, name)(first, second), atol=slack, rtol=0)

    check()


@pytest.mark.parametrize("shape", [(7, 20_000), (20_000, 7), (20_000, 1), (300, 2500)])
def test_plain_iou_is_torchvisions_bit_for_bit(run_cpu, shape):
    first, second = random_boxes(shape[0]), random_boxes(shape[1])
    assert torch.equal(run_cpu(box_iou, first, second), ops.box_iou(first, second))


@pytest.mark.parametrize("name", FORMS)
def test_batches_broadcast_and_pairs_align(run, name):
    op, first, second = getattr(facedet_fast, name), random_boxes(2, 1, 19), random_boxes(3, 19)
    expected = torch.stack(
        [torch.stack([getattr(ops, name)(a, b) for b in second]) for a in first[:, 0]]
    )
    torch.testing.assert_close(run(op, first, second), expected)
    torch.testing.assert_close(run(op, first[0, 0], second), expected[0])
    torch.testing.assert_close(run(op, first, second, aligned=True), expected.diagonal(0, 2, 3))


@pytest.mark.parametrize(
    ("first", "second", "dtype", "expected"),
    [
        ([5, 5, 5, 5], [5, 5, 5, 5], torch.float32, 0),
        (A, [20, 20, 30, 30], torch.uint8, 0),
        ([0, 0, 50000, 50000], [0, 0, 25000, 50000], torch.int32, 0.5),
        ([0.1, 0.1, 300.3, 300.3], [0.1, 0.1, 300.3, 300.3], torch.float16, 1),
        (A, [5, 5, 15, 15], torch.float32, 25 / 175),
        ([20, 20, 80, 80], [24, 24, 76, 76], torch.int64, 52**2 / 60**2),
        ([20, 20, 80, 80], [20, 20, 100, 100], torch.int64, 0.5625),
        (A, [0, 0, nan, 10], torch.float32, nan),
    ],
)
def test_known_values(run, first, second, dtype, expected):
    result = run(box_iou, torch.tensor([first], dtype=dtype), torch.tensor([second], dtype=dtype))
    torch.testing.assert_close(result, torch.tensor([[float(expected)]]), equal_nan=True)


@pytest.mark.parametrize("name", FORMS)
def test_empty_boxes_have_finite_values_and_gradients(run, name):
    boxes = torch.tensor([[5, 5, 5, 5], [0, 0, 9, 0], [0, 0, 0, 9.0], A], requires_grad=True)
    result = run(getattr(facedet_fast, name), boxes, boxes)
    result.sum().backward()
    assert boxes.grad.isfinite().all()
    torch.testing.assert_close(
        result, getattr(facedet_fast, name)(boxes, boxes, backend="reference")
    )
    assert result.isfinite().all()


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_gradients_match_torchvisions(run, name, aligned):
    # Edges coincide, but boxes never just touch: there, torch's own subgradient varies by version.
    boxes = [random_boxes(21).double().round() + torch.tensor([0, 0, 0.5, 0.5]) for _ in range(2)]
    boxes = [some.requires_grad_() for some in boxes]
    expected = getattr(ops, name)(*boxes)
    expected = expected.diagonal() if aligned else expected
    result = run(getattr(facedet_fast, name), *boxes, aligned=aligned)
    weights = torch.randn_like(result)
    torch.testing.assert_close(
        torch.autograd.grad(result, boxes, weights), torch.autograd.grad(expected, boxes, weights)
    )


@pytest.mark.parametrize("kind", [torch.clone, lambda tensor: tensor.numpy().copy()])
def test_out_may_be_strided_or_hold_the_input(kind):
    boxes = random_boxes(40)
    expected = ops.box_iou(boxes, boxes)
    strided = kind(torch.zeros(40, 80))[:, ::2]
    assert box_iou(kind(boxes), kind(boxes), out=strided) is strided
    holder = kind(boxes.repeat(10, 1))
    reused = box_iou(holder[:40], holder[:40], out=holder.reshape(40, 40))
    assert np.array_equal(strided, expected)
    assert np.array_equal(reused, expected)


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
def test_box_convert(source, target):
    for corners in random_boxes(2, 9), random_boxes(9).long(), random_boxes(9).double():
        boxes = ops.box_convert(corners, "xyxy", source)
        converted = box_convert(boxes, source, target)
        torch.testing.assert_close(converted, ops.box_convert(boxes, source, target))
        assert np.array_equal(box_convert(boxes.numpy(), source, target), converted)
    unit = torch.rand(50, 6)[:, 1:5]
    differentiable = box_convert(unit.clone().requires_grad_(), source, target)
    assert differentiable.requires_grad
    assert torch.equal(box_convert(unit, source, target), differentiable)
    assert (
        box_convert(box_convert(unit, source, target), target, source) - unit
    ).abs().max() < 1e-6


def test_narrow_integers_do_not_wrap():
    boxes = np.array([200, 200, 100, 100], np.uint8)
    assert box_convert(boxes, "xywh", "xyxy").tolist() == [200, 200, 300, 300]


def test_formats(run):
    boxes = random_boxes(9)
    expected = ops.box_iou(boxes, boxes)
    for fmt in FORMATS:
        given = ops.box_convert(boxes, "xyxy", fmt)
        carried = tv_tensors.BoundingBoxes(given, format=fmt.upper(), canvas_size=(99, 99))
        torch.testing.assert_close(run(box_iou, given, given, fmt), expected)
        torch.testing.assert_close(run(box_iou, carried, boxes), expected)


def test_worked_labels(run):
    candidates = [[44, 44, 116, 116], [80, 80, 152, 152], [0, 0, 40, 40], [40, 32, 124, 132]]
    candidates += [[40, 40, 120, 80], [40, 40, 120, 64], [nan, 0, 1, 1]]
    labels, _, iou = run(match_boxes, torch.tensor(candidates), torch.tensor([[40, 40, 120, 120]]))
    assert labels.tolist() == [1, 0, 0, 1, 1, -1, 0]
    assert iou.tolist() == pytest.approx([0.81, 0.160, 0, 0.762, 0.5, 0.3, 0], abs=5e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_match_boxes_matches_its_reference(run_kernel, dtype):
    candidates, truth = random_boxes(1003, dtype=dtype), random_boxes(37, dtype=dtype).repeat(2, 1)
    _, *best = run_kernel(match_boxes, candidates, truth)
    torch.testing.assert_close(tuple(best), reference.best_match(candidates, truth), atol=0, rtol=0)


def test_without_true_boxes_all_are_negative(run):
    result = run(match_boxes, random_boxes(2), torch.empty(0, 4))
    assert [part.tolist() for part in result] == [[0, 0], [-1, -1], [0, 0]]


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(3, 5), (3, 4)], {}, r"boxes1 .* got \[3, 5\]"),
        ([(3, 4), (4,)], {}, r"boxes2 .* got \[4\]"),
        ([(2, 3, 4), (3, 3, 4)], {}, "does not broadcast"),
        ([(2, 4), (3, 4)], {"aligned": True}, "does not pair up"),
        ([(2, 4), (3, 4)], {"out": torch.empty(3, 2)}, r"out must have shape \[2, 3\]"),
        ([(2, 5), (3, 4)], {"fmt": "cxcywhr"}, r"boxes2 must have shape \[...,N,5\]"),
        ([(2, 4), (3, 4)], {"metric": "iof"}, "metric"),
    ],
)
def test_bad_arguments_are_named(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        box_iou(*map(torch.zeros, shapes), **options)


def test_second_derivatives():
    boxes = [random_boxes(2, 3, dtype=torch.float64).requires_grad_() for _ in range(2)]
    assert torch.autograd.gradcheck(facedet_fast.distance_box_iou, boxes)
    assert torch.autograd.gradgradcheck(facedet_fast.distance_box_iou, boxes)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    side=st.sampled_from([300, 3000, 1e6]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    odd=st.sampled_from([None, 0.0, -1e9, 1e30, float("nan"), float("inf")]),
)
def test_a_large_sparse_matrix_equals_its_rows_computed_a_few_at_a_time(
    run_cpu, seed, side, dtype, odd
):
    torch.manual_seed(seed)
    corners = (torch.rand(2300, 2) * side).round()  # so that some edges touch
    boxes = torch.cat([corners, corners + torch.randint(50, (2300, 2))], dim=1).to(dtype)
    if odd is not None:
        boxes[torch.randint(2300, (2,)), torch.randint(4, (2,))] = odd
    rows, columns = boxes[:650], boxes[500 + seed % 200 :]
    expected = torch.cat([box_iou(few, columns) for few in rows.split(50)])
    actual = box_iou(rows, columns, out=torch.full_like(expected, 7))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, equal_nan=True)
