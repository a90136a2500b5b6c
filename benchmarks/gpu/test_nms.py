"""NMS beside torchvision's CUDA kernel, each call timed until its result is ready."""

import functools

import pytest
import torch
from torchvision import ops

import facedet_fast
from benchmarks.gpu.inputs import THRESHOLD, detections, in_turn, varied_detections

SIZES = (100, 1000, 12_005, 100_000)
IMAGES, MAX_OUTPUT = 32, 100


@pytest.fixture(params=["torchvision", "ours"])
def implementation(request):
    return request.param


def choose(implementation, peer, ours, target):
    if implementation == "torchvision":
        return peer, None
    return ours, {"torchvision": target}


def check(implementation, kept, expected):
    if implementation == "torchvision":
        # Its GPU kernel rounds differently from the CPU's, which defines the answer.
        assert len(kept) == pytest.approx(len(expected), rel=0.01)
    else:
        assert torch.equal(kept.cpu(), expected)


def on_cpu(boxes, scores, idxs=None):
    """Ours on the CPU, which is tested against torchvision's and takes far less time."""
    idxs = torch.zeros(len(boxes), dtype=torch.int64) if idxs is None else idxs
    return facedet_fast.batched_nms(boxes.cpu(), scores.cpu(), idxs.cpu(), THRESHOLD)


@pytest.mark.parametrize("classes", [None, 80])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("layout", ["clustered", "scattered"])
def test_nms(measure, shrink, device, layout, size, classes, implementation):
    size = shrink(size, size.bit_length() * 16)
    inputs = varied_detections(layout, size, device)
    if classes:
        inputs = [(*pair, torch.arange(len(pair[0]), device=device) % classes) for pair in inputs]
        nms, targets = choose(implementation, ops.batched_nms, facedet_fast.batched_nms, 2)
    else:
        nms, targets = choose(implementation, ops.nms, facedet_fast.fast_nms, 2)
    check(implementation, nms(*inputs[0], THRESHOLD), on_cpu(*inputs[0]))

    case = f"{'batched_nms' if classes else 'fast_nms'}, {size:,} {layout}"
    call = in_turn(functools.partial(nms, iou_threshold=THRESHOLD), inputs)
    rounds = 3 if size > 20_000 else 25
    measure(case, implementation, call, calls=len(inputs), rounds=rounds, targets=targets)


def loop_over_torchvision(boxes, scores, threshold, max_output):
    return [ops.nms(*image, threshold)[:max_output] for image in zip(boxes, scores, strict=True)]


@pytest.mark.parametrize("size", [1000, 8400])
def test_padded_nms(measure, shrink, device, size, implementation):
    images, size = shrink((IMAGES, size), (2, size // 100))
    batch = [detections("clustered", size, device, seed) for seed in range(images)]
    boxes, scores = map(torch.stack, zip(*batch, strict=True))
    nms, targets = choose(implementation, loop_over_torchvision, facedet_fast.padded_nms, 10)
    call = functools.partial(nms, boxes, scores, THRESHOLD, max_output=MAX_OUTPUT)

    rows = call() if implementation == "torchvision" else call()[0]
    for row, image in zip(rows, batch, strict=True):
        check(implementation, row[row >= 0], on_cpu(*image)[:MAX_OUTPUT])
    measure(f"padded_nms, {images} x {size:,}", implementation, call, targets=targets)


@pytest.mark.parametrize("place", ["ours", "ours on the CPU"])
@pytest.mark.parametrize("layout", ["clustered", "scattered"])
def test_large_nms_beside_the_cpu(measure, shrink, device, layout, place):
    """Each has its boxes in its own memory already, and the CPU uses all its cores."""
    size, on_gpu = SIZES[-1], place == "ours"
    inputs = varied_detections(layout, shrink(size, 100), device if on_gpu else "cpu")
    call = in_turn(functools.partial(facedet_fast.fast_nms, iou_threshold=THRESHOLD), inputs)
    targets = {"ours on the CPU": 1} if on_gpu else None
    measure(f"fast_nms, {size:,} {layout}", place, call, calls=len(inputs), targets=targets)
