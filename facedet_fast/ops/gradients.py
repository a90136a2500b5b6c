"""The autograd formulas of the registered ops, each after what its forward pass saves."""

import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from facedet_fast import reference
from facedet_fast.ops.columns import compute_col2im, compute_im2col
from facedet_fast.ops.conv import compute_conv2d
from facedet_fast.ops.conv_grad import compute_conv2d_input_grad, compute_conv2d_weight_grad
from facedet_fast.ops.dispatch import call, dispatch, needs_dispatcher
from facedet_fast.ops.iou import box_iou_grad

Gradients = tuple[Tensor | None, ...]


def save_boxes(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def box_iou_backward(ctx: Any, grad: Tensor) -> Gradients:
    kind, aligned, eps, backend = ctx.options
    first, second = ctx.saved_tensors
    if first.is_cpu and backend in (None, "cpu") and not needs_dispatcher(grad, first, second):
        sides = (grad, first, second), (grad if aligned else grad.mT, second, first)
        grads = tuple(
            box_iou_grad(*side, kind, aligned, eps) if needed else None
            for side, needed in zip(sides, ctx.needs_input_grad, strict=False)
        )
    else:  # on a GPU, under a compiler and for second derivatives
        formula = partial(reference.box_iou, kind=kind, aligned=aligned, eps=eps)
        grads = torch.func.vjp(formula, first, second)[1](grad)
    return *grads, None, None, None, None


def save_layer(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, stride, padding, dilation, groups, ctx.activation, algorithm, backend = inputs
    ctx.options = stride, padding, dilation, groups, algorithm, backend
    ctx.save_for_backward(*tensors, output if ctx.activation == "relu" else None)


def conv2d_backward(ctx: Any, grad: Tensor) -> Gradients:
    input, weight, bias, output = ctx.saved_tensors
    if ctx.activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, output, 0)
    elif ctx.activation:
        before = _convolve(input, weight, bias, ctx.options)
        (grad,) = torch.func.vjp(reference.ACTIVATIONS[ctx.activation], before)[1](grad)
    needs, arguments = ctx.needs_input_grad, (grad, input, weight, *ctx.options)
    run: Any = dispatch if needs_dispatcher(grad, input, weight) else operator.call
    return (
        run(compute_conv2d_input_grad, *arguments) if needs[0] else None,
        run(compute_conv2d_weight_grad, *arguments) if needs[1] else None,
        grad.sum((0, 2, 3)) if bias is not None and needs[2] else None,
        *[None] * 7,
    )


def save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def conv2d_input_grad_backward(ctx: Any, grad: Tensor) -> Gradients:
    grad_output, _, weight = ctx.saved_tensors
    for_weight = call(compute_conv2d_weight_grad, grad_output, grad, weight, *ctx.options)
    return _convolve(grad, weight, None, ctx.options), None, for_weight, *[None] * 6


def conv2d_weight_grad_backward(ctx: Any, grad: Tensor) -> Gradients:
    grad_output, input, _ = ctx.saved_tensors
    for_input = call(compute_conv2d_input_grad, grad_output, input, grad, *ctx.options)
    return _convolve(input, grad, None, ctx.options), for_input, None, *[None] * 6


def save_window(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.size, ctx.options = inputs[0].shape[2:], inputs[-5:]


def im2col_backward(ctx: Any, grad: Tensor) -> Gradients:
    return call(compute_col2im, grad, ctx.size, *ctx.options), *[None] * 5


def col2im_backward(ctx: Any, grad: Tensor) -> Gradients:
    return call(compute_im2col, grad, *ctx.options), *[None] * 6


def _convolve(
    input: Tensor, weight: Tensor, bias: Tensor | None, options: tuple[Any, ...]
) -> Tensor:
    *geometry, algorithm, backend = options
    return call(compute_conv2d, input, weight, bias, *geometry, None, algorithm, backend)
