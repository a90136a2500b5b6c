"""A convolution's gradients, on the same kernels."""

import math
from collections.abc import Iterator, Sequence

from facedet_fast import _core
from facedet_fast.ops.arrays import Array, cast, dtype_name, empty_image, is_channels_last
from facedet_fast.ops.backends import choose_backend
from facedet_fast.ops.backends.cpu import ALGORITHMS, as_buffer, fill
from facedet_fast.ops.backends.gpu import kernel_module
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
    channels = weight.shape[1]
    is_stem = groups == 1 and channels < 8
    if is_stem and backend == "cpu" and dtype_name(input) == "float16":
        grad_output, input, weight = (cast(one, "float32") for one in (grad_output, input, weight))
        options = stride, padding, dilation, groups, algorithm, backend
        return cast(conv2d_input_grad(grad_output, input, weight, *options), "float16")
    out = empty_like(input)
    if backend == "cpu":
        buffers = as_buffer(out), as_buffer(grad_output), as_buffer(weight)
        arguments = *buffers, rows, columns, get_num_threads()
        if is_stem and _core.try_stem_input_grad(*arguments):
            return out
        if channels == 1 and _core.try_depthwise_input_grad(*arguments):
            return out
    elif is_stem and _try_fold_columns(out, grad_output, weight, rows, columns):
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


def _try_fold_columns(
    out: Array, grad_output: Array, weight: Array, rows: Axis, columns: Axis
) -> bool:
    """For Triton: a stem has too few channels to fill the lanes, but enough channels times taps."""
    column_count = math.prod(weight.shape[1:]) * math.prod(grad_output.shape[2:])
    images_at_once = _COLUMN_BYTES // (column_count * out.itemsize)
    # Columns in half precision would round each sum twice.
    if out.itemsize <= 2 or not images_at_once:
        return False
    filters = weight.reshape(weight.shape[0], -1, 1, 1).transpose(0, 1)
    convolve, fold = conv2d_kernel("triton"), kernel_module("columns").col2im
    for first in range(0, len(out), images_at_once):
        some = slice(first, first + images_at_once)
        grads, images = (
            (grad_output, out) if images_at_once >= len(out) else (grad_output[some], out[some])
        )
        count, _, *grid = grads.shape
        patches = filters.new_empty((count, filters.shape[0], *grid))
        convolve(patches, grads, filters, None, _POINTWISE, _POINTWISE, None, "im2col")
        fold(images, patches.view(count, *weight.shape[1:], *grid), rows, columns)
    return True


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
