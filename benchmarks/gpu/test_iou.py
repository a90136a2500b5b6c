"""A large IoU matrix beside torchvision's, its compiled form, and merely writing that much."""

import functools

import pytest
import torch
from torchvision import ops

import facedet_fast
from benchmarks.gpu.inputs import detections

TARGETS = {"torchvision": 5, "torch.compile": 1, "fill": 0.7}


@pytest.mark.parametrize("implementation", ["triton", *TARGETS])
def test_box_iou(measure, shrink, device, implementation):
    size = shrink(10_000, 50)
    boxes1, boxes2 = (detections("scattered", size, device, seed)[0] for seed in range(2))
    expected = ops.box_iou(boxes1, boxes2)
    if implementation == "fill":
        call = expected.clone().zero_
        expected.zero_()
    elif implementation == "triton":
        call = functools.partial(facedet_fast.box_iou, boxes1, boxes2, backend="triton")
    elif implementation == "torch.compile":
        compiled = torch.compile(ops.box_iou, backend=shrink("inductor", "eager"))
        call = functools.partial(compiled, boxes1, boxes2)
    else:
        call = functools.partial(ops.box_iou, boxes1, boxes2)
    torch.testing.assert_close(call(), expected)

    targets = TARGETS if implementation == "triton" else None
    measure(f"box_iou, {size:,} x {size:,}", implementation, call, calls=10, targets=targets)
