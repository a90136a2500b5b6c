"""Registers the ops as `torch.ops.facedet_fast`, for autograd, torch.compile and torch.export.

Import this before `torch.export.load` of a program that holds them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from facedet_fast.ops import columns, conv, conv_grad, gradients, iou, nms
from facedet_fast.ops.dispatch import is_plain, is_transformed

OPS: dict[str, Any] = {}  # by the name of the function that computes each
_LIBRARY = torch.library.Library("facedet_fast", "DEF")
# The same gradients as autograd functions. The dispatcher would double the time of a small layer,
# and it refuses torch.func.grad and gives torch.func.jvp zeros.
_EAGER: dict[str, Any] = {}
_TRANSFORMABLE: dict[str, Any] = {}


def run(compute: Callable[..., Any], *arguments: Any) -> Any:
    name = compute.__name__
    if name in _EAGER and not torch.compiler.is_compiling():
        if is_plain(torch, arguments[:3]):
            return _EAGER[name](*arguments)
        if is_transformed(torch):
            return _TRANSFORMABLE[name](*arguments)
    return OPS[name](*arguments)


def _register(
    compute: Callable[..., Any],
    schema: str,
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> None:
    name = compute.__name__.removeprefix("compute_")
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, compute, "CompositeExplicitAutograd")
    op = OPS[compute.__name__] = getattr(torch.ops.facedet_fast, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    if not (save and backward):
        return
    torch.library.register_autograd(op, backward, setup_context=save, lib=_LIBRARY)

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        output = compute(*inputs)
        save(ctx, inputs, output)
        return output

    _EAGER[compute.__name__] = _autograd_function(name, forward=forward, backward=backward)
    _TRANSFORMABLE[compute.__name__] = _autograd_function(
        name, forward=lambda *inputs: op(*inputs), setup_context=save, backward=backward
    )


def _autograd_function(name: str, **methods: Callable[..., Any]) -> Any:
    members = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(name, (torch.autograd.Function,), {"generate_vmap_rule": True, **members})
    return function.apply


def _indices(like: Tensor, *shape: Any) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


def _fake_nms(boxes: Tensor, *_: Any) -> Tensor:
    return _indices(boxes, torch.library.get_ctx().new_dynamic_size())


def _fake_padded_nms(boxes: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return _indices(boxes, boxes.shape[0], options[-2]), _indices(boxes, boxes.shape[0])


def _fake_soft_nms(boxes: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    kept = _fake_nms(boxes)
    return kept, boxes.new_empty(kept.shape)


def _fake_box_iou(boxes1: Tensor, boxes2: Tensor, kind: str, aligned: bool, *_: Any) -> Tensor:
    return boxes1.new_empty(iou.result_shape(boxes1, boxes2, aligned))


def _fake_best_match(candidates: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _indices(candidates, candidates.shape[0]), candidates.new_empty(candidates.shape[0])


def _fake_conv2d(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return conv.Layer(input, weight, *options).empty_output(input)


def _fake_im2col(input: Tensor, *window: Any) -> Tensor:
    return columns.empty_columns(
        input, window[0], columns.window_grid(input.shape[2:], *window[:4])
    )


_NMS = "Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, float? score_threshold"
_LAYER = "int[2] stride, int[4] padding, int[2] dilation, int groups"
_GRAD = (
    f"(Tensor grad_output, Tensor input, Tensor weight, {_LAYER}, str algorithm, str? backend)"
    " -> Tensor"
)
_WINDOW = "int[2] kernel, int[2] dilation, int[2] padding, int[2] stride, str? backend"

_register(nms.compute_nms, f"({_NMS}, SymInt? max_output, str? backend) -> Tensor", _fake_nms)
_register(
    nms.compute_padded_nms,
    f"({_NMS}, SymInt max_output, str? backend) -> (Tensor, Tensor)",
    _fake_padded_nms,
)
_register(
    nms.compute_soft_nms,
    "(Tensor boxes, Tensor scores, str method, float sigma, float iou_threshold,"
    " float score_threshold, str? backend) -> (Tensor, Tensor)",
    _fake_soft_nms,
)
_register(
    iou.compute_box_iou,
    "(Tensor boxes1, Tensor boxes2, str kind, bool aligned, float eps, str? backend) -> Tensor",
    _fake_box_iou,
    gradients.save_boxes,
    gradients.box_iou_backward,
)
_register(
    iou.compute_best_match,
    "(Tensor candidates, Tensor truth, str? backend) -> (Tensor, Tensor)",
    _fake_best_match,
)
_register(
    conv.compute_conv2d,
    f"(Tensor input, Tensor weight, Tensor? bias, {_LAYER}, str? activation, str algorithm,"
    " str? backend) -> Tensor",
    _fake_conv2d,
    gradients.save_layer,
    gradients.conv2d_backward,
)
_register(
    conv_grad.compute_conv2d_input_grad,
    _GRAD,
    lambda grad_output, input, *_: conv_grad.empty_like(input),
    gradients.save_operands,
    gradients.conv2d_input_grad_backward,
)
_register(
    conv_grad.compute_conv2d_weight_grad,
    _GRAD,
    lambda grad_output, input, weight, *_: conv_grad.empty_like(weight),
    gradients.save_operands,
    gradients.conv2d_weight_grad_backward,
)
_register(
    columns.compute_im2col,
    f"(Tensor input, {_WINDOW}) -> Tensor",
    _fake_im2col,
    gradients.save_window,
    gradients.im2col_backward,
)
_register(
    columns.compute_col2im,
    f"(Tensor input, SymInt[2] size, {_WINDOW}) -> Tensor",
    lambda input, size, kernel, *_: columns.empty_folded(input, size, kernel),
    gradients.save_window,
    gradients.col2im_backward,
)
