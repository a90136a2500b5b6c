"""Convolution as an explicit column matrix and one matrix product, for [B,C,H,W] images."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda values: values,
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "hardswish": F.hardswish,
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
}


def conv2d_unfold(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    activation: str | None = None,
) -> Tensor:
    """Unfold, then multiply. The arguments are not checked.

    Args:
        input: [B,C,H,W].
        weight: [O,C/groups,KH,KW].
        bias: [O].
        stride, dilation: (vertical, horizontal).
        padding: (top, left, bottom, right).
        activation: a key of `ACTIVATIONS`.

    Returns:
        [B,O,OH,OW]. Half precision is summed in float32.

    Example:
        >>> conv2d_unfold(torch.ones(1, 1, 2, 3), torch.ones(1, 1, 2, 2)).tolist()
        [[[[4.0, 4.0]]]]
    """
    top, left, bottom, right = padding
    dtype = torch.promote_types(input.dtype, torch.float32)
    padded = F.pad(input.to(dtype), (left, right, top, bottom))
    patches = torch.stack(list(_taps(padded, weight.shape[2:], dilation, stride)), dim=2)
    columns = patches.flatten(3).flatten(1, 2).unflatten(1, (groups, -1))
    output = weight.to(dtype).flatten(1).unflatten(0, (groups, -1)) @ columns
    output = output.flatten(1, 2).unflatten(2, patches.shape[3:])
    if bias is not None:
        output = output + bias[:, None, None]
    return ACTIVATIONS[activation](output).to(input.dtype)


def im2col(
    input: Tensor,
    kernel: Sequence[int],
    dilation: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    stride: Sequence[int] = (1, 1),
) -> Tensor:
    """Stack what each tap sees.

    Args:
        input: [B,C,H,W].
        kernel, dilation, padding, stride: (vertical, horizontal).

    Returns:
        [B,C*KH*KW,L], for L windows.

    Example:
        >>> im2col(torch.arange(3.0).view(1, 1, 1, 3), (1, 2)).tolist()
        [[[0.0, 1.0], [1.0, 2.0]]]
    """
    padded = F.pad(input, (padding[1], padding[1], padding[0], padding[0]))
    return (
        torch.stack(list(_taps(padded, kernel, dilation, stride)), dim=2).flatten(3).flatten(1, 2)
    )


def col2im(
    input: Tensor,
    size: Sequence[int],
    kernel: Sequence[int],
    dilation: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    stride: Sequence[int] = (1, 1),
) -> Tensor:
    """Add each tap's values back where it read.

    Args:
        input: [B,C*KH*KW,L], for L windows.
        size, kernel, dilation, padding, stride: (vertical, horizontal).

    Returns:
        [B,C,*size].

    Example:
        >>> col2im(torch.ones(1, 2, 2), (1, 3), (1, 2)).tolist()
        [[[[1.0, 2.0, 1.0]]]]
    """
    patches = input.unflatten(1, (-1, kernel[0] * kernel[1]))
    (height, width), (top, left) = size, padding
    shape = *patches.shape[:2], height + 2 * top, width + 2 * left
    padded = input.new_zeros(shape, dtype=torch.promote_types(input.dtype, torch.float32))
    for tap, seen in enumerate(_taps(padded, kernel, dilation, stride)):
        seen += patches[:, :, tap].reshape(seen.shape)
    return padded[:, :, top : top + height, left : left + width].to(input.dtype).contiguous()


def _taps(
    image: Tensor, kernel: Sequence[int], dilation: Sequence[int], stride: Sequence[int]
) -> Iterator[Tensor]:
    """For each tap, a view of the pixel that it reads in every window."""
    rows = image.shape[2] - (kernel[0] - 1) * dilation[0]
    columns = image.shape[3] - (kernel[1] - 1) * dilation[1]
    for y, x in product(range(kernel[0]), range(kernel[1])):
        top, left = y * dilation[0], x * dilation[1]
        yield image[:, :, top : top + rows : stride[0], left : left + columns : stride[1]]
