"""`box_iou` and `best_match` as ops of torch."""

from functools import partial
from typing import Any

from torch import Tensor

from facedet_fast import reference
from facedet_fast.ops.compute import iou as compute
from facedet_fast.ops.library.formulas import gradients_of
from facedet_fast.ops.library.registry import Op, Tensors
from facedet_fast.ops.observers import can_skip_torch


def _fake_box_iou(boxes1: Tensor, boxes2: Tensor, kind: str, aligned: bool, *_: Any) -> Tensor:
    return boxes1.new_empty(compute.result_shape(boxes1, boxes2, aligned))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    boxes1, boxes2, *ctx.options = inputs
    ctx.save_for_backward(boxes1, boxes2)


def _backward(ctx: Any, grad: Tensor) -> Tensors:
    kind, aligned, eps, backend = ctx.options
    boxes1, boxes2 = ctx.saved_tensors
    if not (boxes1.is_cpu and backend in (None, "cpu") and can_skip_torch((grad, boxes1, boxes2))):
        # On a GPU, under a compiler or a transform, and for second derivatives.
        formula = partial(reference.box_iou, kind=kind, aligned=aligned, eps=eps)
        return gradients_of(formula, (boxes1, boxes2), grad)
    grad1 = grad2 = None
    if ctx.needs_input_grad[0]:
        grad1 = compute.box_iou_grad(grad, boxes1, boxes2, kind, aligned, eps)
    if ctx.needs_input_grad[1]:  # every kind is symmetric in its two boxes
        transposed = grad if aligned else grad.mT
        grad2 = compute.box_iou_grad(transposed, boxes2, boxes1, kind, aligned, eps)
    return grad1, grad2


box_iou = Op(
    compute.box_iou,
    "(Tensor boxes1, Tensor boxes2, str kind, bool aligned, float eps, str? backend) -> Tensor",
    _fake_box_iou,
    batched=2,
    save=_save,
    backward=_backward,
)
best_match = Op(
    compute.best_match,
    "(Tensor candidates, Tensor truth, str? backend) -> (Tensor, Tensor)",
    lambda candidates, *_: compute.empty_matches(candidates),
    batched=1,
)
