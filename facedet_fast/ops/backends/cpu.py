"""The compiled CPU kernels, for NumPy arrays and CPU tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from facedet_fast import _core
from facedet_fast.ops.arrays import Array, as_buffer, as_kind_of, bits, cast, dtype_name, empty
from facedet_fast.ops.geometry import Axis
from facedet_fast.ops.runtime import get_num_threads

# In the order of their enums in csrc/problems.h.
IOU_KINDS = ("iou", "generalized", "distance", "complete")
ACTIVATIONS = (None, "relu", "relu6", "leaky_relu", "hardswish", "silu", "sigmoid")


def padded_nms(
    boxes: Array,
    scores: Array,
    idxs: Array | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
) -> tuple[Array, Array]:
    images = boxes.shape[0]
    indices, counts = np.empty((images, max_output), np.int64), np.empty(images, np.int64)
    classes = None if idxs is None else as_buffer(idxs)
    inputs = as_buffer(boxes), as_buffer(scores), classes
    _core.padded_nms(indices, counts, *inputs, iou_threshold, score_threshold, get_num_threads())
    return as_kind_of(boxes, indices), as_kind_of(boxes, counts)


def soft_nms(
    boxes: Array,
    scores: Array,
    method: str,
    sigma: float,
    iou_threshold: float,
    score_threshold: float,
) -> tuple[Array, Array]:
    options = method == "gaussian", sigma, iou_threshold, score_threshold
    kept, decayed = _core.soft_nms(as_buffer(boxes), as_buffer(scores), *options)
    return as_kind_of(boxes, kept), as_kind_of(boxes, decayed)


def box_iou(out: Array, boxes1: Array, boxes2: Array, kind: str, aligned: bool, eps: float) -> None:
    _fill(_core.box_iou, out, (boxes1, boxes2), IOU_KINDS.index(kind), aligned, eps)


def box_iou_grad(
    out: Array, grad: Array, boxes1: Array, boxes2: Array, kind: str, aligned: bool, eps: float
) -> None:
    _fill(_core.box_iou_grad, out, (grad, boxes1, boxes2), IOU_KINDS.index(kind), aligned, eps)


def match_boxes(candidates: Array, truth: Array) -> tuple[Array, Array]:
    index, iou = empty(truth, candidates.shape[:1], "int64"), empty(truth, candidates.shape[:1])
    buffers = as_buffer(index), as_buffer(iou), as_buffer(candidates), as_buffer(truth)
    _core.match_boxes(*buffers, get_num_threads())
    return index, iou


def conv2d(
    out: Array,
    input: Array,
    weight: Array,
    bias: Array | None,
    rows: Axis,
    columns: Axis,
    activation: str | None,
    algorithm: str,
) -> None:
    """`weight` is as torch's, or `by_group`. `algorithm` may also be "precise": never TF32."""
    options = (
        rows if rows.table is None else (*rows[:3], as_buffer(rows.table)),
        columns if columns.table is None else (*columns[:3], as_buffer(columns.table)),
        ACTIVATIONS.index(activation),
        algorithm == "auto",
        get_num_threads(),
    )
    if input.itemsize > 2:
        added = None if bias is None else as_buffer(bias)
        _core.conv2d(as_buffer(out), as_buffer(input), as_buffer(weight), added, *options)
        return
    out_bits, input_bits = as_buffer(bits(out, "int16")), as_buffer(bits(input, "int16"))
    added = None if bias is None else as_buffer(_widened(bias))
    is_bfloat = dtype_name(input) == "bfloat16"
    _core.conv2d_half(out_bits, input_bits, as_buffer(_widened(weight)), added, *options, is_bfloat)


def conv2d_weight_grad(
    out: Array, input: Array, grad_output: Array, rows: Axis, columns: Axis, algorithm: str
) -> None:
    _fill(_core.conv2d_weight_grad, out, (input, grad_output), rows, columns, algorithm == "auto")


def im2col(out: Array, input: Array, rows: Axis, columns: Axis) -> None:
    _fill(_core.im2col, out, (input,), rows, columns)


def col2im(out: Array, patches: Array, rows: Axis, columns: Axis) -> None:
    _fill(_core.col2im, out, (patches,), rows, columns)


def pool2d(out: Array, input: Array, row_table: Array, column_table: Array, kind: str) -> None:
    _fill(_core.pool2d, out, (input, row_table, column_table), kind == "max")


def _widened(array: Array) -> Array:
    return cast(array, "float32")


def _fill(kernel: Callable[..., None], out: Array, inputs: Sequence[Array], *options: Any) -> None:
    if out.itemsize > 2:
        kernel(as_buffer(out), *map(as_buffer, inputs), *options, get_num_threads())
    else:
        wide = _widened(out)
        _fill(kernel, wide, [_widened(array) for array in inputs], *options)
        out[...] = wide
