"""The explicit im2col matrix, and its adjoint."""

from typing import Any

from facedet_fast._core import try_col2im, try_im2col
from facedet_fast.ops.arrays import Array, ArrayT, without_subclass
from facedet_fast.ops.backends import Backend, check_backend
from facedet_fast.ops.checks import Pair, check_arrays, check_floats, pair
from facedet_fast.ops.compute.columns import Col2imPlan, Im2colPlan, window_grid
from facedet_fast.ops.dispatch import call_planned
from facedet_fast.ops.fast_path import try_images
from facedet_fast.ops.geometry import batch_of


def im2col(
    input: ArrayT,
    kernel_size: Pair,
    dilation: Pair = 1,
    padding: Pair = 0,
    stride: Pair = 1,
    *,
    backend: Backend = None,
) -> ArrayT:
    """`F.unfold`: the pixels of each sliding window as one column. Differentiable.

    Args:
        input: [B,C,H,W] or [C,H,W].
        kernel_size, dilation, padding, stride: one integer, or the vertical and horizontal ones.
        backend: "cpu", "triton" or "reference". By default, that of the arrays' device.

    Returns:
        [B,C*KH*KW,L] or [C*KH*KW,L], for L windows in row order.

    Raises:
        TypeError: for anything but a dense array of floats, or a size that is no integer.
        ValueError: for another shape, or if the kernel exceeds the padded input.

    Example:
        >>> im2col(np.arange(6.0).reshape(1, 2, 3), 2).T.tolist()
        [[0.0, 1.0, 3.0, 4.0], [1.0, 2.0, 4.0, 5.0]]
    """
    if backend in (None, "cpu"):
        result = try_images(try_im2col, (input,), kernel_size, dilation, padding, stride)
        if result is not None:
            return result
    return call_planned(_im2col_plan, (input,), (kernel_size, dilation, padding, stride, backend))


def col2im(
    input: ArrayT,
    output_size: Pair,
    kernel_size: Pair,
    dilation: Pair = 1,
    padding: Pair = 0,
    stride: Pair = 1,
    *,
    backend: Backend = None,
) -> ArrayT:
    """`F.fold`: put each column back in its window, summing where they overlap. Differentiable.

    Args:
        input: [B,C*KH*KW,L] or [C*KH*KW,L], for L windows in row order.
        output_size: the image's H and W.
        kernel_size, dilation, padding, stride: one integer, or the vertical and horizontal ones.
        backend: "cpu", "triton" or "reference". By default, that of the arrays' device.

    Returns:
        [B,C,H,W] or [C,H,W].

    Raises:
        TypeError: for anything but a dense array of floats, or a size that is no integer.
        ValueError: if the input's shape does not fit the windows.

    Example:
        >>> col2im(np.ones((4, 2)), (2, 3), 2).tolist()
        [[[1.0, 2.0, 1.0], [1.0, 2.0, 1.0]]]
    """
    options: tuple[Any, ...] = output_size, kernel_size, dilation, padding, stride
    if backend in (None, "cpu"):
        result = try_images(try_col2im, (input,), *options)
        if result is not None:
            return result
    return call_planned(_col2im_plan, (input,), (*options, backend))


def _im2col_plan(input: Array, *options: Any) -> Im2colPlan:
    window = _checked_window(input, *options)
    return Im2colPlan(batch_of(input), *window)


def _col2im_plan(input: Array, output_size: Pair, *options: Any) -> Col2imPlan:
    kernel, dilation, padding, stride, _ = window = _checked_window(input, *options)
    size = pair("output_size", output_size, 1)
    rows, columns = window_grid(size, kernel, dilation, padding, stride)
    taps = kernel[0] * kernel[1]
    if input.ndim not in (2, 3) or input.shape[-2] % taps or input.shape[-1] != rows * columns:
        raise ValueError(
            f"input must have shape [B,C*{taps},{rows * columns}] for {rows}x{columns} windows "
            f"of {taps} taps, got {list(input.shape)}"
        )
    return Col2imPlan(input if input.ndim == 3 else without_subclass(input)[None], size, *window)


def _checked_window(
    input: Array, kernel_size: Pair, dilation: Pair, padding: Pair, stride: Pair, backend: Backend
) -> tuple[Any, ...]:
    check_backend(backend)
    check_arrays(input=input)
    check_floats(input=input)
    return (
        pair("kernel_size", kernel_size, 1),
        pair("dilation", dilation, 1),
        pair("padding", padding, 0),
        pair("stride", stride, 1),
        backend,
    )
