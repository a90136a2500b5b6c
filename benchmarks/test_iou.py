"""IoU matrices beside their reference, their peers, and the cost of only filling the result."""

import numpy as np
import pytest
import torch

import facedet_fast
from benchmarks.peers import IOU
from facedet_fast import reference
from facedet_fast.profiling.peers import as_tensors
from facedet_fast.profiling.workloads import make_boxes

SHAPES = [(100, 100), (20_000, 7), (7, 20_000), (1000, 1000), (3001, 3001)]


def box_pairs(rows, columns):
    scenes = range(min(max(10**6 // (rows * columns), 1), 20))
    boxes = [make_boxes("scattered", rows + columns, seed)[0] for seed in scenes]
    return [(both[:rows], both[rows:]) for both in boxes]


@pytest.mark.parametrize("name", IOU)
@pytest.mark.parametrize(("rows", "columns"), SHAPES)
def test_box_iou(time_calls, rows, columns, name):
    function, prepare = IOU[name]()
    pairs = box_pairs(rows, columns)
    inputs = [prepare(*pair) for pair in pairs]
    result = np.asarray(function(*inputs[0]))
    result = 1 - result if "powerboxes" in name else result
    np.testing.assert_allclose(result, reference.box_iou(*as_tensors(*pairs[0])), atol=1e-6)
    time_calls(f"box_iou: {rows:,} x {columns:,}", name, function, inputs)


@pytest.mark.parametrize(("rows", "columns"), SHAPES)
def test_only_filling_the_result(time_calls, rows, columns):
    assert torch.ones(rows, columns).all()
    time_calls(f"box_iou: {rows:,} x {columns:,}", "filling", torch.ones, [(rows, columns)] * 4)


@pytest.mark.parametrize("name", ["ours on tensors", "torchvision"])
@pytest.mark.parametrize("kind", ["generalized", "complete"])
@pytest.mark.parametrize("count", [256, 20_000])
def test_loss_and_gradient(time_calls, count, kind, name):
    theirs = getattr(pytest.importorskip("torchvision").ops, f"{kind}_box_iou_loss")
    op = getattr(facedet_fast, f"{kind}_box_iou")

    def ours(boxes, truth):
        return 1 - op(boxes, truth, aligned=True)

    def gradient(loss):
        return torch.autograd.grad(loss(boxes, truth).sum(), boxes)

    truth = torch.from_numpy(make_boxes("scattered", count)[0])
    boxes = (truth + torch.randn_like(truth)).requires_grad_()
    torch.testing.assert_close(gradient(ours), gradient(theirs))
    group = f"iou_loss: {count:,} {kind}, with gradient"
    time_calls(group, name, gradient, [(theirs if name == "torchvision" else ours,)])
