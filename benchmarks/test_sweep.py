"""Every public op on tiny, usual and tenfold inputs that nothing was tuned to, in each dtype.

The peer is what a torch user would otherwise write.
"""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import facedet_fast as ours
from facedet_fast import reference

theirs = pytest.importorskip("torchvision").ops

BOX_DTYPES = [torch.float32, torch.float64, torch.float16, torch.int32]
IMAGE_DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def boxes(*shape):
    """Of widely different sizes, crowded into one photograph."""
    corners, sizes = torch.rand(*shape, 2) * 900, 8 + 300 * torch.rand(*shape, 1) ** 4
    return torch.cat([corners, corners + sizes * (0.7 + 0.6 * torch.rand(*shape, 2))], dim=-1)


def rotated(count):
    centred = theirs.box_convert(boxes(count), "xyxy", "cxcywh")
    return torch.cat([centred, torch.rand(count, 1) * 180], dim=1)


def widened(function):
    """torchvision overflows or refuses in half precision and integers."""

    def call(*tensors):
        wide = [t if t.dtype in (torch.float64, torch.int64) else t.float() for t in tensors]
        return function(*wide)

    return call


def scored(*shape):
    return boxes(*shape), (torch.randperm(int(np.prod(shape))).view(shape) + 1.0) / np.prod(shape)


def padded_loop(batch, scores):
    kept = [theirs.nms(*image, 0.55)[:50] for image in zip(batch, scores, strict=True)]
    return torch.stack([F.pad(one, (0, 50 - len(one)), value=-1) for one in kept])


def rotated_nms_loop(boxes, scores):
    left, kept = scores.argsort(descending=True), []
    while len(left):
        kept.append(left[0])
        left = left[1:][theirs.box_iou(boxes[left[:1]], boxes[left[1:]], "cxcywhr")[0] <= 0.55]
    return torch.stack(kept)


def over_the_smaller_area(first, second):
    low = torch.maximum(first[:, None, :2], second[:, :2])
    sides = (torch.minimum(first[:, None, 2:], second[:, 2:]) - low).clamp(min=0)
    smaller = torch.minimum(theirs.box_area(first)[:, None], theirs.box_area(second))
    return sides[..., 0] * sides[..., 1] / smaller


def pairwise(our_op, peer, make=boxes):
    sizes = (3, 5), (470, 61), (1700, 190)
    return sizes, lambda n, m: (make(n), make(m)), our_op, widened(peer)


def conversion(make, source, target, wrap=lambda peer: peer):
    return (
        ((7,), (8400,), (84_000,)),
        lambda n: (make(n),),
        lambda given: ours.box_convert(given, source, target),
        wrap(lambda given: theirs.box_convert(given, source, target)),
    )


def convolution(inputs, outputs, kernel, stride=1, groups=1, memory_format=torch.contiguous_format):
    def make(batch, height, width):
        weight = torch.randn(outputs, inputs // groups, kernel, kernel)
        tensors = torch.randn(batch, inputs, height, width), weight / weight[0].numel() ** 0.5
        return [tensor.to(memory_format=memory_format) for tensor in tensors]

    options = None, stride, kernel // 2, 1, groups
    return (
        IMAGE_SIZES,
        make,
        lambda *tensors: ours.conv2d_unfold(*tensors, *options),
        lambda *tensors: F.conv2d(*tensors, *options),
    )


IMAGE_SIZES = (1, 5, 7), (1, 45, 61), (2, 101, 137)
COUNTS = (7,), (700,), (7000,)
LOOP_COUNTS = (7,), (130,), (1300,)  # where the peer is a loop in Python
# name: sizes, make the arguments, ours, the peer
BOX_OPS = {
    "fast_nms": (
        COUNTS,
        scored,
        lambda *given: ours.fast_nms(*given, 0.55),
        widened(lambda b, s: theirs.nms(b, s.to(b.dtype), 0.55)),
    ),
    "batched_nms": (
        COUNTS,
        lambda n: (*scored(n), torch.randint(13, (n,))),
        lambda *given: ours.batched_nms(*given, 0.55),
        widened(lambda b, s, classes: theirs.batched_nms(b, s.to(b.dtype), classes, 0.55)),
    ),
    "padded_nms": (
        ((1, 7), (6, 300), (12, 1500)),
        scored,
        lambda *given: ours.padded_nms(*given, 0.55, max_output=50)[0],
        widened(lambda b, s: padded_loop(b, s.to(b.dtype))),
    ),
    "soft_nms": (
        LOOP_COUNTS,
        scored,
        lambda *given: ours.soft_nms(*given)[1],
        widened(lambda b, s: reference.soft_nms(b, s.to(b.dtype))[1]),
    ),
    "fast_nms ios": (
        LOOP_COUNTS,
        scored,
        lambda *given: ours.fast_nms(*given, 0.55, metric="ios"),
        widened(lambda *given: reference.fast_nms(*given, 0.55, metric="ios")),
    ),
    "fast_nms rotated": (
        LOOP_COUNTS,
        lambda n: (rotated(n), scored(n)[1]),
        lambda *given: ours.fast_nms(*given, 0.55, fmt="cxcywhr"),
        widened(rotated_nms_loop),
    ),
    "merge_boxes": (
        LOOP_COUNTS,
        scored,
        lambda *given: ours.merge_boxes(*given, 0.55)[0],
        widened(lambda *given: reference.merge_boxes(*given, 0.55)[0]),
    ),
    **{
        name: pairwise(getattr(ours, name), getattr(theirs, name))
        for name in ("box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou")
    },
    "box_iou ios": pairwise(partial(ours.box_iou, metric="ios"), over_the_smaller_area),
    "box_iou rotated": pairwise(
        partial(ours.box_iou, fmt="cxcywhr"), partial(theirs.box_iou, fmt="cxcywhr"), rotated
    ),
    "match_boxes": (
        ((9, 2), (8700, 11), (87_000, 11)),
        lambda n, m: (boxes(n), boxes(m)),
        lambda *given: ours.match_boxes(*given)[2],
        widened(lambda *given: theirs.box_iou(*given).max(dim=1).values),
    ),
    "box_convert": conversion(boxes, "xyxy", "cxcywh"),
    "box_convert to corners": conversion(rotated, "cxcywhr", "xyxyxyxy", widened),
    "box_convert from corners": conversion(
        lambda n: theirs.box_convert(rotated(n), "cxcywhr", "xyxyxyxy"),
        "xyxyxyxy",
        "xywhr",
        widened,
    ),
}
IMAGE_OPS = {
    "conv2d_unfold 3x3": convolution(40, 56, 3),
    "conv2d_unfold 1x1": convolution(72, 40, 1, memory_format=torch.channels_last),
    "conv2d_unfold 5x5 stem": convolution(3, 24, 5, 2, memory_format=torch.channels_last),
    "conv2d_unfold depthwise": convolution(88, 88, 3, groups=88),
    "conv2d_unfold depthwise, doubling": convolution(40, 80, 3, groups=40),
    "im2col": (
        IMAGE_SIZES,
        lambda n, *sides: (torch.randn(n, 12, *sides),),
        lambda image: ours.im2col(image, 3, 1, 1, 2),
        lambda image: F.unfold(image, 3, 1, 1, 2),
    ),
    "col2im": (
        ((5,), (53,), (167,)),
        lambda side: (torch.randn(1, 108, side * side),),
        lambda columns: ours.col2im(columns, int(columns.shape[2] ** 0.5), 3, 1, 1),
        lambda columns: F.fold(columns, int(columns.shape[2] ** 0.5), 3, 1, 1),
    ),
}
OPS = BOX_OPS | IMAGE_OPS
CASES = [
    pytest.param(op, dtype, name, id=f"{op}-{dtype}-{name}")
    for op in OPS
    for dtype in (BOX_DTYPES if op in BOX_OPS else IMAGE_DTYPES)
    for name in ("ours", "ours on tensors", "torch")
    if not (name == "ours" and dtype == torch.bfloat16)  # NumPy has none
]


@pytest.mark.parametrize(("op", "dtype", "name"), CASES)
@pytest.mark.parametrize(("nth", "size"), list(enumerate(["tiny", "usual", "tenfold"])))
def test_sweep(time_calls, op, nth, size, dtype, name):
    torch.manual_seed(nth)
    sizes, make, our_op, peer = OPS[op]
    # Scores and classes keep their own dtypes.
    tensors = [
        tensor.to(dtype) if op in IMAGE_OPS or tensor.shape[-1] in (4, 5, 8) else tensor
        for tensor in make(*sizes[nth])
    ]
    arguments = [tensor.numpy() for tensor in tensors] if name == "ours" else tensors
    tolerance = 1e-4 if dtype.itemsize > 2 else 8 * torch.finfo(dtype).eps
    actual, expected = torch.as_tensor(our_op(*arguments)), peer(*tensors)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, check_dtype=False)
    group = f"sweep: {op}; {size}; {str(dtype).removeprefix('torch.')}"
    time_calls(group, name, peer if name == "torch" else our_op, [arguments])
