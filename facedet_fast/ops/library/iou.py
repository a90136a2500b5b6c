"""`box_iou`, `rotated_box_iou` and `best_match` as ops of torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from facedet_fast import reference
from facedet_fast.ops.arrays import empty
from facedet_fast.ops.compute import iou as compute
from facedet_fast.ops.library.formulas import gradients_of
from facedet_fast.ops.library.registry import Op, Tensors
from facedet_fast.ops.observers import can_skip_torch


def _fake_box_iou(boxes1: Tensor, boxes2: Tensor, kind: str, aligned: bool, *_: Any) -> Tensor:
    return boxes1.new_empty(compute.result_shape(boxes1, boxes2, aligned))


def _fake_rotated_box_iou(
    boxes1: Tensor, boxes2: Tensor, metric: str, aligned: bool, dtype: str, *_: Any
) -> Tensor:
    return empty(boxes1, compute.result_shape(boxes1, boxes2, aligned), dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    boxes1, boxes2, *ctx.options = inputs
    ctx.save_for_backward(boxes1, boxes2)


def _backward(
    formula: Callable[..., Tensor], kernel: Callable[..., Tensor], ctx: Any, grad: Tensor
) -> Tensors:
    """`kernel` gives the gradient of `formula` for its first boxes, on the CPU."""
    *options, backend = ctx.options
    aligned = options[1]
    boxes1, boxes2 = ctx.saved_tensors
    if not (boxes1.is_cpu and backend in (None, "cpu") and can_skip_torch((grad, boxes1, boxes2))):
        # On a GPU, under a compiler or a transform, and for second derivatives.
        return gradients_of(lambda *boxes: formula(*boxes, *options), (boxes1, boxes2), grad)
    grad1 = grad2 = None
    if ctx.needs_input_grad[0]:
        grad1 = kernel(grad, boxes1, boxes2, *options)
    if ctx.needs_input_grad[1]:  # every kind is symmetric in its two boxes
        transposed = grad if aligned else grad.mT
        grad2 = kernel(transposed, boxes2, boxes1, *options)
    return grad1, grad2


box_iou = Op(
    compute.box_iou,
    "(Tensor boxes1, Tensor boxes2, str kind, bool aligned, float eps, str? backend) -> Tensor",
    _fake_box_iou,
    batched=2,
    save=_save,
    backward=partial(_backward, reference.box_iou, compute.box_iou_grad),
)
rotated_box_iou = Op(
    compute.rotated_box_iou,
    "(Tensor boxes1, Tensor boxes2, str metric, bool aligned, str dtype, str? backend) -> Tensor",
    _fake_rotated_box_iou,
    batched=2,
    save=_save,
    backward=partial(_backward, reference.rotated_box_iou, compute.rotated_box_iou_grad),
)
best_match = Op(
    compute.best_match,
    "(Tensor candidates, Tensor truth, str? backend) -> (Tensor, Tensor)",
    lambda candidates, *_: compute.empty_matches(candidates),
    batched=1,
)
