"""IoU matrices and NMS of rotated boxes, beside their peers."""

from functools import cache, partial

import numpy as np
import pytest
import torch

from facedet_fast import box_convert, box_iou, fast_nms, reference
from facedet_fast.profiling.peers import as_tensors
from facedet_fast.profiling.workloads import make_boxes

THRESHOLD = 0.45
our_iou, our_nms = partial(box_iou, fmt="cxcywhr"), partial(fast_nms, fmt="cxcywhr")


@cache
def scene(layout, count, seed=0):
    """float32 "cxcywhr" boxes and scores. Those of one cluster are within some degrees."""
    boxes, scores = make_boxes(layout, count, seed)
    boxes = box_convert(boxes, "xyxy", "cxcywh")
    rng = np.random.default_rng(seed)
    if layout == "clustered":
        degrees = (boxes[:, 0] + boxes[:, 1]) / 10 + rng.normal(0, 5, count)
    else:
        degrees = rng.uniform(0, 180, count)
    return np.c_[boxes, degrees % 180].astype(np.float32), scores


def clockwise(boxes):
    """As powerboxes and OpenCV measure angles."""
    return boxes.astype(float) * [1, 1, 1, 1, -1]


def iou_call(name, first, second):
    if name == "ours":
        return our_iou, (first, second)
    if name == "ours on tensors":
        return our_iou, as_tensors(first, second)
    if name == "torchvision":
        return pytest.importorskip("torchvision").ops.box_iou, as_tensors(first, second, "cxcywhr")
    powerboxes = pytest.importorskip("powerboxes")
    prefix = "parallel_" if "parallel" in name else ""
    return getattr(powerboxes, f"{prefix}rotated_iou_distance"), (
        clockwise(first),
        clockwise(second),
    )


def nms_call(name, boxes, scores):
    if name == "ours":
        return our_nms, (boxes, scores, THRESHOLD)
    if name == "ours on tensors":
        return our_nms, as_tensors(boxes, scores, THRESHOLD)
    if name == "OpenCV":
        rectangles = [((x, y), (w, h), angle) for x, y, w, h, angle in clockwise(boxes).tolist()]
        return pytest.importorskip("cv2").dnn.NMSBoxesRotated, (rectangles, scores, 0.0, THRESHOLD)
    prefix = "rtree_" if "R-tree" in name else ""
    function = getattr(pytest.importorskip("powerboxes"), f"{prefix}rotated_nms")
    return function, (clockwise(boxes), scores.astype(float), THRESHOLD, 0.0)


@pytest.mark.parametrize(
    "name", ["ours", "ours on tensors", "torchvision", "powerboxes", "powerboxes parallel"]
)
@pytest.mark.parametrize("layout", ["scattered", "crowded"])
def test_rotated_iou(time_calls, layout, name):
    boxes = scene("scattered", 2000)[0].copy()
    if layout == "crowded":  # about half of the pairs overlap
        boxes[:, :2] /= 20
    first, second = boxes[:1000], boxes[1000:]
    function, arguments = iou_call(name, first, second)
    result = np.asarray(function(*arguments))[:50]
    result = 1 - result if "powerboxes" in name else result
    errors = np.abs(result - reference.rotated_box_iou(*as_tensors(first[:50], second)).numpy())
    assert errors.max() < 1e-6 if "ours" in name else np.quantile(errors, 0.999) < 1e-3
    time_calls(f"rotated_iou: 1,000 x 1,000 {layout}", name, function, [arguments])


@pytest.mark.parametrize(
    "name", ["ours", "ours on tensors", "OpenCV", "powerboxes", "powerboxes R-tree"]
)
@pytest.mark.parametrize("count", [3000, 20_000, 100_000, 10**6])
@pytest.mark.parametrize("layout", ["clustered", "scattered"])
def test_rotated_nms(time_calls, layout, count, name):
    if count > {"OpenCV": 3000, "powerboxes": 3000, "powerboxes R-tree": 20_000}.get(name, count):
        pytest.skip(f"{name} takes too long, or panics")
    scenes = [scene(layout, count, seed) for seed in range(max(12_000 // count, 1))]
    calls = [nms_call(name, *each) for each in (scenes[:1] if name == "OpenCV" else scenes)]
    function, arguments = calls[0]
    kept = np.asarray(function(*arguments)).astype(int)
    # OpenCV counts a box inside another as an IoU of 1.
    allowed = 0.1 if name == "OpenCV" else 0.002
    assert len(np.setxor1d(kept, our_nms(*scenes[0], THRESHOLD))) <= allowed * count
    time_calls(f"rotated_nms: {count:,} {layout}", name, function, [call[1] for call in calls])


@pytest.mark.parametrize("name", ["ours on tensors", "reference"])
def test_loss_and_gradient(time_calls, name):
    truth = torch.from_numpy(scene("scattered", 20_000)[0])
    boxes = (truth + torch.randn_like(truth)).requires_grad_()

    def gradient(overlap):
        return torch.autograd.grad((1 - overlap(boxes, truth, aligned=True)).sum(), boxes)

    torch.testing.assert_close(gradient(our_iou), gradient(reference.rotated_box_iou))
    overlap = reference.rotated_box_iou if name == "reference" else our_iou
    time_calls("rotated_loss: 20,000, with gradient", name, gradient, [(overlap,)])
