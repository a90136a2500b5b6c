"""The explicit im2col matrix, and its adjoint."""

from collections.abc import Sequence

from facedet_fast.ops.arrays import Array, ArrayT, contiguous, empty
from facedet_fast.ops.backends import Backend, kernels_for, run_reference
from facedet_fast.ops.checks import Pair, check_arrays, check_floats, pair
from facedet_fast.ops.dispatch import call
from facedet_fast.ops.geometry import axes, batch_of, output_sides


def im2col(
    input: ArrayT,
    kernel_size: Pair,
    dilation: Pair = 1,
    padding: Pair = 0,
    stride: Pair = 1,
    *,
    backend: Backend = None,
) -> ArrayT:
    """`F.unfold`: [B,C,H,W] to [B,C*KH*KW,L], a column for each of L windows. B is optional."""
    window = _checked(input, kernel_size, dilation, padding, stride)
    result = call(compute_im2col, batch_of(input), *window, backend)
    return result if input.ndim == 4 else result[0]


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
    """`F.fold`: [B,C*KH*KW,L] to [B,C,H,W], summing where windows overlap. B is optional."""
    window = _checked(input, kernel_size, dilation, padding, stride)
    size, (kernel_rows, kernel_columns) = pair("output_size", output_size, 1), window[0]
    rows, columns = window_grid(size, *window)
    taps = kernel_rows * kernel_columns
    if input.ndim not in (2, 3) or input.shape[-2] % taps or input.shape[-1] != rows * columns:
        raise ValueError(
            f"input must have shape [B,C*{taps},{rows * columns}] for {rows}x{columns} windows "
            f"of {taps} taps, got {list(input.shape)}"
        )
    result = call(compute_col2im, input if input.ndim == 3 else input[None], size, *window, backend)
    return result if input.ndim == 3 else result[0]


def compute_im2col(
    input: Array,
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
    backend: str | None,
) -> Array:
    grid = window_grid(input.shape[2:], kernel, dilation, padding, stride)
    if backend == "reference":
        return run_reference("im2col", input, kernel, dilation, padding, stride)
    kernels = kernels_for("im2col", input, backend)
    out = empty_columns(input, kernel, grid)
    if 0 not in out.shape:
        patches = out.reshape(*input.shape[:2], *kernel, *grid)
        kernels.im2col(patches, input, *axes(stride, padding, dilation))
    return out


def compute_col2im(
    input: Array,
    size: Sequence[int],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
    backend: str | None,
) -> Array:
    if backend == "reference":
        return run_reference("col2im", input, size, kernel, dilation, padding, stride)
    kernels = kernels_for("col2im", input, backend)
    out = empty_folded(input, size, kernel)
    if 0 not in out.shape:
        grid = window_grid(size, kernel, dilation, padding, stride)
        patches = contiguous(input).reshape(*out.shape[:2], *kernel, *grid)
        kernels.col2im(out, patches, *axes(stride, padding, dilation))
    return out


def window_grid(
    size: Sequence[int],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> tuple[int, int]:
    return output_sides(size, kernel, stride, (*padding, *padding), dilation)


def empty_columns(input: Array, kernel: Sequence[int], grid: Sequence[int]) -> Array:
    return empty(input, (input.shape[0], input.shape[1] * kernel[0] * kernel[1], grid[0] * grid[1]))


def empty_folded(input: Array, size: Sequence[int], kernel: Sequence[int]) -> Array:
    return empty(input, (input.shape[0], input.shape[1] // (kernel[0] * kernel[1]), *size))


def _checked(
    input: Array, kernel_size: Pair, dilation: Pair, padding: Pair, stride: Pair
) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int], tuple[int, int]]:
    check_arrays(input=input)
    check_floats(input=input)
    return (
        pair("kernel_size", kernel_size, 1),
        pair("dilation", dilation, 1),
        pair("padding", padding, 0),
        pair("stride", stride, 1),
    )
