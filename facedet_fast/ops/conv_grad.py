"""A convolution's gradients, on the same kernels."""

import math
from collections.abc import Iterator, Sequence

from facedet_fast.ops.arrays import Array, empty_image, is_channels_last
from facedet_fast.ops.backends import kernels_for
from facedet_fast.ops.conv import by_group
from facedet_fast.ops.geometry import Axis, axes


def compute_conv2d_input_grad(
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
    out = empty_like(input)
    if 0 in out.shape:
        return out
    kernels = kernels_for("conv2d_unfold", input, backend)
    transposed = by_group(weight, groups).swapaxes(1, 2)
    rows, columns = axes(stride, padding, dilation)
    row_phases = list(_phases(rows, weight.shape[2], input.shape[2]))
    column_phases = list(_phases(columns, weight.shape[3], input.shape[3]))
    if len(row_phases) * len(column_phases) < stride[0] * stride[1]:
        out.zero_()
    for ys, tap_rows, row_axis in row_phases:
        for xs, tap_columns, column_axis in column_phases:
            kernels.conv2d(
                out[:, :, ys, xs],
                grad_output,
                transposed[..., tap_rows, tap_columns],
                None,
                row_axis,
                column_axis,
                None,
                allow_winograd=algorithm == "auto",
            )
    return out


def compute_conv2d_weight_grad(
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
    kernels_for("conv2d_unfold", input, backend).conv2d_weight_grad(
        by_group(out, groups), input, grad_output, *axes(stride, padding, dilation)
    )
    return out


def empty_like(image: Array) -> Array:
    return empty_image(image, image.shape, is_channels_last(image))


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
