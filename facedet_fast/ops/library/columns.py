"""`im2col` and `col2im` as ops of torch. Each is the other's gradient."""

from typing import Any

from torch import Tensor

from facedet_fast.ops.compute import columns as compute
from facedet_fast.ops.library.registry import Op, Tensors

_WINDOW = "int[2] kernel, int[2] dilation, int[2] padding, int[2] stride, str? backend"


def _save_im2col(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    image, *ctx.window = inputs
    ctx.size = tuple(image.shape[2:])


def _im2col_backward(ctx: Any, grad: Tensor) -> Tensors:
    return (col2im((grad,), ctx.size, *ctx.window),)


def _save_col2im(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _columns, _size, *ctx.window = inputs


def _col2im_backward(ctx: Any, grad: Tensor) -> Tensors:
    return (im2col((grad,), *ctx.window),)


im2col = Op(
    compute.im2col,
    f"(Tensor input, {_WINDOW}) -> Tensor",
    lambda input, *options: input.new_empty(compute.Im2colPlan(input, *options).shape),
    batched=1,
    save=_save_im2col,
    backward=_im2col_backward,
)
col2im = Op(
    compute.col2im,
    f"(Tensor input, SymInt[2] size, {_WINDOW}) -> Tensor",
    lambda input, *options: input.new_empty(compute.Col2imPlan(input, *options).shape),
    batched=1,
    save=_save_col2im,
    backward=_col2im_backward,
)
