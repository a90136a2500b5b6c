"""Rotated boxes, overlap by the smaller box and merging, beside copying to our CPU kernels."""

import functools

import pytest
import torch

import facedet_fast
from benchmarks.gpu.inputs import THRESHOLD, in_turn, varied_detections

PEER = "ours on the CPU"


def turned(boxes):
    boxes = facedet_fast.box_convert(boxes, "xyxy", "cxcywh")
    return torch.cat([boxes, boxes[:, :2].sum(1, keepdim=True) / 10 % 180], 1)


def rotated_iou(boxes, _, **backend):
    return facedet_fast.box_iou(boxes[::2], boxes[1::2], fmt="cxcywhr", **backend)


def merged_groups(boxes, scores, **backend):
    return facedet_fast.merge_boxes(boxes, scores, THRESHOLD, metric="ios", **backend)[2]


nms = functools.partial(facedet_fast.fast_nms, iou_threshold=THRESHOLD)
OPS = {
    "rotated box_iou": (rotated_iou, [4000]),
    "rotated fast_nms": (functools.partial(nms, fmt="cxcywhr"), [3000, 100_000]),
    "fast_nms by ios": (functools.partial(nms, metric="ios"), [3000, 100_000]),
    "merge_boxes": (merged_groups, [5000]),
}


@pytest.mark.parametrize("implementation", ["triton", PEER])
@pytest.mark.parametrize(("name", "size"), [(name, size) for name in OPS for size in OPS[name][1]])
def test_box_op(measure, shrink, device, name, size, implementation):
    op, inputs = OPS[name][0], varied_detections("clustered", shrink(size, 20), device)
    if "rotated" in name:
        inputs = [(turned(boxes), scores) for boxes, scores in inputs]

    def on_cpu(*tensors):
        return op(*(tensor.cpu() for tensor in tensors)).to(device)

    function = on_cpu if implementation == PEER else functools.partial(op, backend="triton")
    torch.testing.assert_close(function(*inputs[0]), on_cpu(*inputs[0]))
    targets = None if implementation == PEER else {PEER: 1}
    measure(f"{name}, {size:,}", implementation, in_turn(function, inputs), targets=targets)
