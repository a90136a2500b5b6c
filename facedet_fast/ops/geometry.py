"""Where a kernel's taps fall on an image."""

from collections.abc import Sequence
from typing import NamedTuple

from facedet_fast.ops.arrays import Array
from facedet_fast.ops.checks import Pair, check_choice, pair


class Axis(NamedTuple):
    """Tap k of output o reads origin + o * stride + k * dilation, or table[k, o] if there is one.

    A position outside the input is padding.
    """

    stride: int = 1
    origin: int = 0
    dilation: int = 1
    table: Array | None = None


def output_size(
    size: int, kernel: int, stride: int = 1, padding: int = 0, dilation: int = 1
) -> int:
    """The output side of a convolution or pooling layer.

    Args:
        size: the input's side.
        kernel, stride, dilation: along that side.
        padding: at each of its two ends.

    Returns:
        The number of outputs. It is below 1 if the kernel does not fit.

    Example:
        >>> output_size(224, kernel=7, stride=2, padding=3)
        112
    """
    return (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1


def padding_sides(
    padding: Pair | str, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[int, int, int, int]:
    """(top, left, bottom, right), from any form that `F.conv2d` takes."""
    if not isinstance(padding, str):
        rows, columns = pair("padding", padding, 0)
        return rows, columns, rows, columns
    check_choice("padding", padding, ("same", "valid"))
    if padding == "valid":
        return 0, 0, 0, 0
    if tuple(stride) != (1, 1):
        raise ValueError(f'padding="same" needs stride 1, got {tuple(stride)}')
    rows, columns = dilation[0] * (kernel[0] - 1), dilation[1] * (kernel[1] - 1)
    return rows // 2, columns // 2, rows - rows // 2, columns - columns // 2


def output_sides(
    image: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[int, int]:
    """The output's height and width, for `padding` as `padding_sides` gives it."""
    height, width = image[0] + padding[0] + padding[2], image[1] + padding[1] + padding[3]
    rows = output_size(height, kernel[0], stride[0], 0, dilation[0])
    columns = output_size(width, kernel[1], stride[1], 0, dilation[1])
    if rows < 1 or columns < 1:
        spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
        raise ValueError(
            f"the kernel spans {spans[0]}x{spans[1]}, more than the padded input's {height}x{width}"
        )
    return rows, columns


def axes(
    stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> tuple[Axis, Axis]:
    return Axis(stride[0], -padding[0], dilation[0]), Axis(stride[1], -padding[1], dilation[1])


def by_group(weight: Array, groups: int) -> Array:
    """A [groups, outputs, inputs, KH, KW] view."""
    outputs, inputs, height, width = weight.shape
    return weight.reshape(groups, outputs // groups, inputs, height, width)


def batch_of(input: Array) -> Array:
    if input.ndim not in (3, 4):
        raise ValueError(f"input must have shape [B,C,H,W] or [C,H,W], got {list(input.shape)}")
    return input if input.ndim == 4 else input[None]
