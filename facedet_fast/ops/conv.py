"""Convolution as im2col in front of a GEMM."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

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
from facedet_fast.ops.dispatch import dispatch, needs_dispatcher, remembered
from facedet_fast.ops.geometry import axes, batch_of, output_sides, padding_sides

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
    arrays = _autocast(input, weight, bias)
    options = stride, padding, dilation, groups, activation, algorithm, backend
    layer, compute = remembered(_plan_layer, arrays, options)
    return (
        compute(layer, *arrays)
        if input.ndim == 4
        else compute(layer, arrays[0][None], *arrays[1:])[0]
    )


class Layer:
    """A checked convolution, for arrays of one form."""

    def __init__(
        self,
        input: Array,
        weight: Array,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        activation: str | None,
        algorithm: str,
        backend: str | None,
    ) -> None:
        self.options = stride, padding, dilation, groups, activation, algorithm, backend
        self._axes = axes(stride, padding, dilation)
        sides = output_sides(input.shape[2:], weight.shape[2:], stride, padding, dilation)
        self._shape = input.shape[0], weight.shape[0], *sides

        self._channels_last = is_channels_last(input) or is_channels_last(weight)
        self._kernels: Any = None

    def run(self, input: Array, weight: Array, bias: Array | None) -> Array:
        activation, algorithm, backend = self.options[-3:]
        self._kernels = self._kernels or kernels_for("conv2d_unfold", input, backend)
        out = self.empty_output(input)
        if self._shape[0]:
            bias = None if bias is None else contiguous(bias)
            rows, columns = self._axes
            self._kernels.conv2d(
                out,
                input,
                weight,
                bias,
                rows,
                columns,
                activation,
                algorithm,
            )
        return out

    def run_dispatched(self, *arrays: Array) -> Array:
        return dispatch(compute_conv2d, *arrays, *self.options)

    def run_reference(self, *arrays: Array) -> Array:
        return run_reference("conv2d_unfold", *arrays, *self.options[:-2])

    def empty_output(self, like: Array) -> Array:
        return empty_image(like, self._shape, self._channels_last)


def compute_conv2d(input: Array, weight: Array, bias: Array | None, *options: Any) -> Array:
    return remembered(Layer, (input, weight), options).run(input, weight, bias)


def _plan_layer(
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
) -> tuple[Layer, Callable[..., Array]]:
    """The checked layer, and which of its methods computes it."""
    arrays = {"input": input, "weight": weight} | ({} if bias is None else {"bias": bias})
    check_arrays(**arrays)
    check_floats(**arrays)
    check_choice("activation", activation, ACTIVATIONS)
    check_choice("algorithm", algorithm, ("auto", "im2col"))
    images, groups = batch_of(input), integer("groups", groups, 1)
    _check_channels(images.shape[1], weight.shape, groups)
    if bias is not None:
        check_shape("bias", bias, weight.shape[:1], "one for each filter")
    stride, dilation = pair("stride", stride, 1), pair("dilation", dilation, 1)
    sides = padding_sides(padding, weight.shape[2:], stride, dilation)
    layer = Layer(images, weight, stride, sides, dilation, groups, activation, algorithm, backend)
    if backend == "reference":
        return layer, Layer.run_reference
    return layer, Layer.run_dispatched if needs_dispatcher(input, weight, bias) else Layer.run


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


def _autocast(*arrays: Array) -> tuple[Array, ...]:
    if not hasattr(arrays[0], "is_cuda"):
        return arrays
    import torch

    device = "cuda" if arrays[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return arrays
    dtype = torch.get_autocast_dtype(device)
    return tuple(
        a.to(dtype) if torch.is_tensor(a) and a.is_floating_point() and a.itemsize < 8 else a
        for a in arrays
    )
