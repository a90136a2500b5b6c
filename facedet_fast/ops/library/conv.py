"""`conv2d` and its two gradients as ops of torch. Each is differentiated by the other two."""

from typing import Any

import torch
from torch import Tensor

from facedet_fast import reference
from facedet_fast.ops.compute import conv, conv_grad
from facedet_fast.ops.library.formulas import gradients_of
from facedet_fast.ops.library.registry import Op, Tensors

_GEOMETRY = "int[2] stride, int[4] padding, int[2] dilation, int groups"
_GRAD_SCHEMA = (
    f"(Tensor grad_output, Tensor input, Tensor weight, {_GEOMETRY}, str algorithm, str? backend)"
    " -> Tensor"
)


def _fake_conv2d(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return conv.ConvPlan(input, weight, *options).empty_output(input)


def _save_conv2d(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, weight, bias, *geometry, ctx.activation, algorithm, backend = inputs
    ctx.options = *geometry, algorithm, backend
    ctx.save_for_backward(input, weight, bias, output if ctx.activation == "relu" else None)


def _conv2d_backward(ctx: Any, grad: Tensor) -> Tensors:
    input, weight, bias, output = ctx.saved_tensors
    if ctx.activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, output, 0)
    elif ctx.activation:
        sums = _convolve(input, weight, bias, ctx.options)
        (grad,) = gradients_of(reference.ACTIVATIONS[ctx.activation], (sums,), grad)
    needs, operands = ctx.needs_input_grad, (grad, input, weight)
    return (
        input_grad(operands, *ctx.options) if needs[0] else None,
        weight_grad(operands, *ctx.options) if needs[1] else None,
        grad.sum((0, 2, 3)) if bias is not None and needs[2] else None,
    )


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grad_output, input, weight, *ctx.options = inputs
    ctx.save_for_backward(grad_output, input, weight)


def _input_grad_backward(ctx: Any, grad: Tensor) -> Tensors:
    grad_output, _, weight = ctx.saved_tensors
    for_weight = weight_grad((grad_output, grad, weight), *ctx.options)
    return _convolve(grad, weight, None, ctx.options), None, for_weight


def _weight_grad_backward(ctx: Any, grad: Tensor) -> Tensors:
    grad_output, input, _ = ctx.saved_tensors
    for_input = input_grad((grad_output, input, grad), *ctx.options)
    return _convolve(input, grad, None, ctx.options), for_input, None


def _convolve(input: Tensor, weight: Tensor, bias: Tensor | None, options: Any) -> Tensor:
    """With a gradient op's options, and so without an activation."""
    *geometry, algorithm, backend = options
    return conv2d((input, weight, bias), *geometry, None, algorithm, backend)


conv2d = Op(
    conv.conv2d,
    f"(Tensor input, Tensor weight, Tensor? bias, {_GEOMETRY}, str? activation, str algorithm,"
    " str? backend) -> Tensor",
    _fake_conv2d,
    batched=1,
    save=_save_conv2d,
    backward=_conv2d_backward,
)
input_grad = Op(
    conv_grad.conv2d_input_grad,
    _GRAD_SCHEMA,
    lambda grad_output, input, *_: conv_grad.empty_like(input),
    batched=2,
    save=_save_operands,
    backward=_input_grad_backward,
)
weight_grad = Op(
    conv_grad.conv2d_weight_grad,
    _GRAD_SCHEMA,
    lambda grad_output, input, weight, *_: conv_grad.empty_like(weight),
    save=_save_operands,
    backward=_weight_grad_backward,
)
