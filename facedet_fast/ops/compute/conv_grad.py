"""A convolution's gradients, on the same kernels."""

import math
from collections.abc import Iterator, Sequence

from facedet_fast import _core
from facedet_fast.ops.arrays import (
    Array,
    cast,
    dtype_name,
    empty_image,
    is_channels_last,
    working_dtype,
)
from facedet_fast.ops.backends import choose_backend
from facedet_fast.ops.backends.cpu import ALGORITHMS, as_buffer, fill
from facedet_fast.ops.backends.gpu import kernel_module
from facedet_fast.ops.compute.columns import fold_patches
from facedet_fast.ops.compute.conv import conv2d_kernel, grouped
from facedet_fast.ops.geometry import Axis, axes, by_group
from facedet_fast.ops.runtime import get_num_threads

_COLUMN_BYTES = 8 << 20
_POINTWISE = Axis()


def conv2d_input_grad(
    grad_output: Array,
    input: Array,
    weight: Array,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    algorithm: str,
    backend: str | None,
) -> Array:
    """`input` gives only the shape and the memory format."""
    if 0 in input.shape:
        return empty_like(input)
    backend = choose_backend("conv2d_unfold", input, backend)
    rows, columns = axes(stride, padding, dilation)
    _, channels, tap_rows, tap_columns = weight.shape
    column_count = channels * tap_rows * tap_columns * math.prod(grad_output.shape[2:])
    per_image = column_count * max(input.itemsize, 4)
    can_fold = input.itemsize > 2 or backend == "cpu"
    if groups == 1 and channels < 8 and can_fold and per_image <= _COLUMN_BYTES:
        return _fold_columns(
            backend, grad_output, input, weight, rows, columns, _COLUMN_BYTES // per_image
        )
    out = empty_like(input)
    if backend == "cpu" and channels == 1:
        buffers = as_buffer(out), as_buffer(grad_output), as_buffer(weight)
        if _core.try_depthwise_input_grad(*buffers, rows, columns, get_num_threads()):
            return out
    transposed = by_group(weight, groups).swapaxes(1, 2)
    row_phases = list(_phases(rows, weight.shape[2], input.shape[2]))
    column_phases = list(_phases(columns, weight.shape[3], input.shape[3]))
    if len(row_phases) * len(column_phases) < stride[0] * stride[1]:
        out.zero_()
    convolve = conv2d_kernel(backend)
    for ys, row_taps, row_axis in row_phases:
        for xs, column_taps, column_axis in column_phases:
            convolve(
                out[:, :, ys, xs],
                grad_output,
                transposed[..., row_taps, column_taps],
                None,
                row_axis,
                column_axis,
                None,
                algorithm,
            )
    return out


def conv2d_weight_grad(
    grad_output: Array,
    input: Array,
    weight: Array,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    algorithm: str,
    backend: str | None,
) -> Array:
    """`weight` gives only the shape and the memory format."""
    out = empty_like(weight)
    if input.shape[0] == 0:
        return out.zero_()
    rows, columns = axes(stride, padding, dilation)
    if choose_backend("conv2d_unfold", input, backend) == "cpu":
        _weight_grad_cpu(out, input, grad_output, rows, columns, ALGORITHMS.index(algorithm))
    else:
        kernel = kernel_module("conv_grad").conv2d_weight_grad
        kernel(grouped(out, input), input, grad_output, rows, columns)
    return out


def empty_like(image: Array) -> Array:
    return empty_image(image, image.shape, is_channels_last(image))


def _weight_grad_cpu(
    out: Array, input: Array, grad_output: Array, rows: Axis, columns: Axis, method: int
) -> None:
    options = rows, columns, method
    if dtype_name(input) == "bfloat16" and _core.try_conv2d_weight_grad_bfloat16(
        as_buffer(out), as_buffer(input), as_buffer(grad_output), *options, get_num_threads()
    ):
        return
    fill(_core.conv2d_weight_grad, out, (input, grad_output), *options)


def _fold_columns(
    backend: str,
    grad_output: Array,
    input: Array,
    weight: Array,
    rows: Axis,
    columns: Axis,
    images_at_once: int,
) -> Array:
    """A stem's few channels would leave most lanes idle. Its channels times its taps do not."""
    # Columns in half precision would round each sum twice.
    dtype = working_dtype(input)
    filters = cast(weight, dtype).reshape(weight.shape[0], -1, 1, 1).transpose(0, 1)
    out, batch = empty_like(input), input.shape[0]
    for first in range(0, batch, images_at_once):
        some = slice(first, first + images_at_once)
        grads, images = (
            (grad_output, out) if images_at_once >= batch else (grad_output[some], out[some])
        )
        count, _, *grid = grads.shape
        patches = filters.new_empty((count, filters.shape[0], *grid))
        conv2d_kernel(backend)(
            patches, cast(grads, dtype), filters, None, _POINTWISE, _POINTWISE, None, "im2col"
        )
        sums = images if images.dtype == patches.dtype else patches.new_empty(images.shape)
        fold_patches(backend, sums, patches.view(count, *weight.shape[1:], *grid), rows, columns)
        if sums is not images:
            images.copy_(sums)
    return out


def _phases(axis: Axis, taps: int, size: int) -> Iterator[tuple[slice, slice, Axis]]:
    """Input positions a stride apart are read by the same taps, so their gradient is an unstrided
    convolution of the output's. Yields those positions, their taps, and that convolution's axis.
    """
    common = math.gcd(axis.stride, axis.dilation)
    period = axis.stride // common
    for tap in range(min(taps, period)):
        start, position = divmod(axis.origin + tap * axis.dilation, axis.stride)
        if position < size:
            backwards = Axis(1, -start, -axis.dilation // common)
            yield slice(position, None, axis.stride), slice(tap, None, period), backwards
