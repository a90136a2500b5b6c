"""Convolution."""

from collections.abc import Callable, Sequence
from typing import Any

from facedet_fast import _core
from facedet_fast.ops.arrays import (
    Array,
    bits,
    cast,
    contiguous,
    dtype_name,
    empty_image,
    is_channels_last,
)
from facedet_fast.ops.backends import choose_backend, run_reference
from facedet_fast.ops.backends.cpu import ACTIVATIONS, ALGORITHMS, as_buffer
from facedet_fast.ops.backends.gpu import kernel_module
from facedet_fast.ops.geometry import Axis, axes, by_group, output_sides
from facedet_fast.ops.plan_cache import cached_plan
from facedet_fast.ops.runtime import get_num_threads


def conv2d(input: Array, weight: Array, bias: Array | None, *options: Any) -> Array:
    """`options` are those of `ConvPlan`."""
    return cached_plan(ConvPlan, (input, weight), options).run(input, weight, bias)


class ConvPlan:
    """A convolution of [B,C,H,W] images. `padding` is (top, left, bottom, right)."""

    op, rank = "conv2d", 4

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
        self._geometry = stride, padding, dilation, groups
        self.backend = backend
        self.options: tuple[Any, ...] = (*self._geometry, activation, algorithm, backend)
        self._activation = activation
        self._kernel_options: tuple[Any, ...]
        self._kernel_options = (*axes(stride, padding, dilation), activation, algorithm)
        sides = output_sides(input.shape[2:], weight.shape[2:], stride, padding, dilation)
        self._shape = input.shape[0], weight.shape[0], *sides
        self._channels_last = is_channels_last(input) or is_channels_last(weight)
        self._kernel: Callable[..., None] | None = None  # a fake tensor's device may have none

    def run(self, input: Array, weight: Array, bias: Array | None) -> Array:
        if self.backend == "reference":
            arguments = input, weight, bias, *self._geometry, self._activation
            return run_reference("conv2d_unfold", *arguments)
        out = empty_image(input, self._shape, self._channels_last)
        if self._kernel is None:
            self._kernel = self._choose_kernel(out, input, weight)
        if not self._shape[0]:
            return out
        bias = None if bias is None else contiguous(bias)
        self._kernel(out, input, weight, bias)
        return out

    def _choose_kernel(self, out: Array, input: Array, weight: Array) -> Callable[..., None]:
        options = self._kernel_options
        if choose_backend("conv2d_unfold", input, self.backend) == "cpu":
            return lambda *arrays: _conv2d_cpu(*arrays, *options)
        return kernel_module("conv").conv2d_like(out, input, grouped(weight, input), *options[:3])

    def empty_output(self, like: Array) -> Array:
        return empty_image(like, self._shape, self._channels_last)


def conv2d_kernel(backend: str) -> Callable[..., None]:
    """The function of (out, input, weight, bias, rows, columns, activation, algorithm).

    `weight` is as torch's, or `by_group`. `algorithm` may also be "precise": never TF32.
    """
    return _conv2d_cpu if backend == "cpu" else _conv2d_triton


def grouped(weight: Array, input: Array) -> Array:
    """`weight` as the Triton kernels take it."""
    return weight if weight.ndim == 5 else by_group(weight, input.shape[1] // weight.shape[1])


def _conv2d_cpu(
    out: Array,
    input: Array,
    weight: Array,
    bias: Array | None,
    rows: Axis,
    columns: Axis,
    activation: str | None,
    algorithm: str,
) -> None:
    if rows.table is not None:
        rows = rows._replace(table=as_buffer(rows.table))
        columns = columns._replace(table=as_buffer(columns.table))
    method = ALGORITHMS.index("im2col" if algorithm == "precise" else algorithm)
    options = rows, columns, ACTIVATIONS.index(activation), method, get_num_threads()
    if input.itemsize > 2:
        _core.conv2d(as_buffer(out), as_buffer(input), as_buffer(weight), as_buffer(bias), *options)
        return
    is_bfloat = dtype_name(input) == "bfloat16"
    if is_bfloat and _core.try_conv2d_bfloat16(
        as_buffer(out), as_buffer(input), as_buffer(weight), as_buffer(bias), *options
    ):
        return
    wide_bias = None if bias is None else cast(bias, "float32")
    _core.conv2d_half(
        as_buffer(bits(out, "int16")),
        as_buffer(bits(input, "int16")),
        as_buffer(cast(weight, "float32")),
        as_buffer(wide_bias),
        *options,
        is_bfloat,
    )


def _conv2d_triton(out: Array, input: Array, weight: Array, *rest: Any) -> None:
    *options, algorithm = rest
    kernel_module("conv").conv2d(
        out, input, grouped(weight, input), *options, precise=algorithm == "precise"
    )
