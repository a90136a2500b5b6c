"""Convolution as im2col in front of a GEMM."""

import sys
from collections.abc import Sequence
from typing import Literal

from facedet_fast._core import try_conv2d
from facedet_fast.ops.arrays import Array, ArrayT
from facedet_fast.ops.backends import Backend, check_backend
from facedet_fast.ops.backends.cpu import ACTIVATIONS, ALGORITHMS
from facedet_fast.ops.checks import (
    Pair,
    check_arrays,
    check_choice,
    check_floats,
    check_shape,
    check_tensor,
    integer,
    pair,
)
from facedet_fast.ops.compute.conv import ConvPlan
from facedet_fast.ops.dispatch import call_planned
from facedet_fast.ops.fast_path import try_images
from facedet_fast.ops.geometry import batch_of, padding_sides

Algorithm = Literal["auto", "im2col", "winograd"]


def conv2d_unfold(
    input: ArrayT,
    weight: ArrayT,
    bias: ArrayT | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    algorithm: Algorithm = "auto",
    backend: Backend = None,
) -> ArrayT:
    """`F.conv2d`, with its arguments, memory formats and gradients.

    Args:
        input: [B,C,H,W] or [C,H,W], in float32, float64, float16 or bfloat16.
        weight: [O,C/groups,KH,KW]. It is packed anew in each call, so it may change freely.
        bias: [O].
        stride, dilation: one integer, or the vertical and the horizontal one.
        padding: likewise, or "same" or "valid". It is filled with zeros.
        groups: splits the channels and the filters into this many separate convolutions.
        activation: applied to the result in the same pass. One of "relu", "relu6", "leaky_relu",
            "hardswish", "silu" and "sigmoid".
        algorithm: "auto" is as right as a direct sum. For float32 3x3 layers on the CPU it takes
            Winograd's method wherever a check of the data shows that safe. "winograd" skips the
            check, and takes it for the weight gradient too. "im2col" never takes it.
        backend: "cpu", "triton" or "reference". By default, that of the arrays' device.

    Returns:
        [B,O,OH,OW] or [O,OH,OW]. It is channels_last if the input or the weight is.

    Raises:
        TypeError: for anything but dense arrays of one float dtype, or a size that is no integer.
        ValueError: if shapes or devices do not match, or the kernel exceeds the padded input.

    Example:
        >>> image, weight = np.ones((1, 1, 3, 3)), np.ones((1, 1, 2, 2))
        >>> conv2d_unfold(image, weight, padding=1, stride=2)[0, 0].tolist()
        [[1.0, 2.0], [2.0, 4.0]]
    """
    arrays = _autocast((input, weight, bias))
    if backend in (None, "cpu") and activation in ACTIVATIONS and algorithm in ALGORITHMS:
        function, method = ACTIVATIONS.index(activation), ALGORITHMS.index(algorithm)
        result = try_images(try_conv2d, arrays, stride, padding, dilation, groups, function, method)
        if result is not None:
            return result
    options = stride, padding, dilation, groups, activation, algorithm, backend
    return call_planned(_checked_plan, arrays, options)


def _checked_plan(
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Pair,
    padding: Pair | str,
    dilation: Pair,
    groups: int,
    activation: str | None,
    algorithm: str,
    backend: str | None,
) -> ConvPlan:
    arrays = {"input": input, "weight": weight} | ({} if bias is None else {"bias": bias})
    check_arrays(**arrays)
    check_floats(**arrays)
    check_choice("activation", activation, ACTIVATIONS)
    check_choice("algorithm", algorithm, ALGORITHMS)
    check_backend(backend)
    images, groups = batch_of(input), integer("groups", groups, 1)
    _check_channels(images.shape[1], weight.shape, groups)
    if bias is not None:
        check_shape("bias", bias, weight.shape[:1], "one for each filter")
    stride, dilation = pair("stride", stride, 1), pair("dilation", dilation, 1)
    sides = padding_sides(padding, weight.shape[2:], stride, dilation)
    return ConvPlan(images, weight, stride, sides, dilation, groups, activation, algorithm, backend)


def _check_channels(channels: int, weight_shape: Sequence[int], groups: int) -> None:
    if len(weight_shape) != 4 or 0 in weight_shape:
        raise ValueError(
            f"weight must have shape [O,C/groups,KH,KW] and not be empty, got {list(weight_shape)}"
        )
    if weight_shape[0] % groups:
        raise ValueError(f"weight has {weight_shape[0]} filters, no multiple of groups={groups}")
    if channels != weight_shape[1] * groups:
        raise ValueError(
            f"input has {channels} channels, but weight of shape {list(weight_shape)} "
            f"with groups={groups} needs {weight_shape[1] * groups}"
        )


def _autocast(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    """As autocast does for `F.conv2d`: every float but float64 takes the lower precision."""
    is_cuda = getattr(arrays[0], "is_cuda", None)
    if is_cuda is None:
        return arrays
    torch, device = sys.modules["torch"], "cuda" if is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return arrays
    dtype = torch.get_autocast_dtype(device)
    return tuple(map(_lowered, ("input", "weight", "bias"), arrays, (dtype,) * 3))


def _lowered(name: str, array: Array, dtype: object) -> Array:
    is_float = sys.modules["torch"].is_tensor(array) and array.is_floating_point()
    if not (is_float and array.itemsize < 8):
        return array
    check_tensor(name, array)  # torch's cast would read memory that is missing
    return array.to(dtype)
