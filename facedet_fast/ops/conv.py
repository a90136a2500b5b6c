"""Convolution as im2col in front of a GEMM."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from facedet_fast.ops.arrays import (
    Array,
    ArrayT,
    contiguous,
    empty_image,
    is_channels_last,
)
from facedet_fast.ops.backends import Backend, kernels_for, run_reference
from facedet_fast.ops.backends.cpu import ACTIVATIONS
from facedet_fast.ops.checks import (
    Pair,
    check_arrays,
    check_choice,
    check_floats,
    check_shape,
    integer,
    pair,
)
from facedet_fast.ops.dispatch import call
from facedet_fast.ops.geometry import axes, output_sides, padding_sides

Algorithm = Literal["auto", "im2col"]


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
        input: [B,C,H,W] or [C,H,W].
        weight: [O,C/groups,KH,KW]. It is packed anew in each call, so it may change freely.
        activation: applied to the result in the same pass. One of "relu", "relu6", "leaky_relu",
            "hardswish", "silu" and "sigmoid".
        algorithm: "auto" takes Winograd's method for large float32 3x3 layers on the CPU.
            "im2col" never does.
    """
    arrays = {"input": input, "weight": weight} | ({} if bias is None else {"bias": bias})
    check_arrays(**arrays)
    arrays = _autocast(arrays)
    check_floats(**arrays)
    check_choice("activation", activation, ACTIVATIONS)
    check_choice("algorithm", algorithm, ("auto", "im2col"))
    images, filters = batch_of(arrays["input"]), arrays["weight"]
    groups = integer("groups", groups, 1)
    _check_channels(images.shape[1], filters.shape, groups)
    if bias is not None:
        check_shape("bias", bias, filters.shape[:1], "one for each filter")
    stride, dilation = pair("stride", stride, 1), pair("dilation", dilation, 1)
    sides = padding_sides(padding, filters.shape[2:], stride, dilation)
    layer = images, filters, arrays.get("bias"), stride, sides, dilation, groups, activation
    if backend == "reference":
        output_sides(images.shape[2:], filters.shape[2:], stride, sides, dilation)
        result = run_reference("conv2d_unfold", *layer)
    else:
        result = call(compute_conv2d, *layer, algorithm, backend)
    return result if input.ndim == 4 else result[0]


def compute_conv2d(
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    activation: str | None,
    algorithm: str,
    backend: str | None,
) -> Array:
    kernels = kernels_for("conv2d_unfold", input, backend)
    out = empty_output(input, weight, stride, padding, dilation)
    if input.shape[0]:
        kernels.conv2d(
            out,
            input,
            by_group(weight, groups),
            None if bias is None else contiguous(bias),
            *axes(stride, padding, dilation),
            activation,
            allow_winograd=algorithm == "auto",
        )
    return out


def empty_output(
    input: Array,
    weight: Array,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Array:
    sides = output_sides(input.shape[2:], weight.shape[2:], stride, padding, dilation)
    channels_last = is_channels_last(input) or is_channels_last(weight)
    return empty_image(input, (input.shape[0], weight.shape[0], *sides), channels_last)


def by_group(weight: Array, groups: int) -> Array:
    """A [groups, outputs, inputs, KH, KW] view."""
    outputs, inputs, height, width = weight.shape
    return weight.reshape(groups, outputs // groups, inputs, height, width)


def batch_of(input: Array) -> Array:
    if input.ndim not in (3, 4):
        raise ValueError(f"input must have shape [B,C,H,W] or [C,H,W], got {list(input.shape)}")
    return input if input.ndim == 4 else input[None]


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


def _autocast(arrays: dict[str, Array]) -> dict[str, Array]:
    if isinstance(arrays["input"], np.ndarray):
        return arrays
    import torch

    device = "cuda" if arrays["input"].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return arrays
    dtype = torch.get_autocast_dtype(device)
    return {
        name: array.to(dtype) if array.is_floating_point() and array.itemsize < 8 else array
        for name, array in arrays.items()
    }
