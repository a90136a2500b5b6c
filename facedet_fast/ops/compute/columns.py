"""The explicit im2col matrix, and its adjoint."""

from collections.abc import Sequence
from typing import Any

from facedet_fast import _core
from facedet_fast.ops.arrays import Array, contiguous, empty
from facedet_fast.ops.backends import choose_backend, run_reference
from facedet_fast.ops.backends.cpu import as_buffer
from facedet_fast.ops.backends.gpu import kernel_module
from facedet_fast.ops.geometry import axes, output_sides
from facedet_fast.ops.plan_cache import cached_plan
from facedet_fast.ops.runtime import get_num_threads


def im2col(input: Array, *options: Any) -> Array:
    """`options` are those of `Im2colPlan`."""
    return cached_plan(Im2colPlan, (input,), options).run(input)


def col2im(input: Array, *options: Any) -> Array:
    """`options` are those of `Col2imPlan`."""
    return cached_plan(Col2imPlan, (input,), options).run(input)


class Im2colPlan:
    """[B,C,H,W] to [B,C*KH*KW,L]."""

    op, rank = "im2col", 4

    def __init__(
        self,
        input: Array,
        kernel: Sequence[int],
        dilation: Sequence[int],
        padding: Sequence[int],
        stride: Sequence[int],
        backend: str | None,
    ) -> None:
        self.backend = backend
        self.options: tuple[Any, ...] = kernel, dilation, padding, stride, backend
        batch, channels, *size = input.shape
        grid = window_grid(size, kernel, dilation, padding, stride)
        self.shape = batch, channels * kernel[0] * kernel[1], grid[0] * grid[1]
        self._patches = batch, channels, *kernel, *grid
        self._axes = axes(stride, padding, dilation)

    def run(self, input: Array) -> Array:
        if self.backend == "reference":
            return run_reference("im2col", input, *self.options[:-1])
        backend = choose_backend("im2col", input, self.backend)
        out = empty(input, self.shape)
        if 0 in self.shape:
            return out
        patches = out.reshape(*self._patches)
        if backend == "cpu":
            _core.im2col(as_buffer(patches), as_buffer(input), *self._axes, get_num_threads())
        else:
            kernel_module("columns").im2col(patches, input, *self._axes)
        return out


class Col2imPlan:
    """[B,C*KH*KW,L] to [B,C,H,W]."""

    op, rank = "col2im", 3

    def __init__(self, input: Array, size: Sequence[int], *window: Any) -> None:
        """`window` is the options of `Im2colPlan`."""
        kernel, dilation, padding, stride, self.backend = window
        self.options: tuple[Any, ...] = size, *window
        batch, channels = input.shape[0], input.shape[1] // (kernel[0] * kernel[1])
        self.shape = batch, channels, *size
        self._patches = batch, channels, *kernel, *window_grid(size, *window[:-1])
        self._axes = axes(stride, padding, dilation)

    def run(self, input: Array) -> Array:
        if self.backend == "reference":
            return run_reference("col2im", input, *self.options[:-1])
        backend = choose_backend("col2im", input, self.backend)
        out = empty(input, self.shape)
        if 0 in self.shape:
            return out
        patches = contiguous(input).reshape(*self._patches)
        if backend == "cpu":
            _core.col2im(as_buffer(out), as_buffer(patches), *self._axes, get_num_threads())
        else:
            kernel_module("columns").col2im(out, patches, *self._axes)
        return out


def window_grid(
    size: Sequence[int],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> tuple[int, int]:
    """The rows and columns of windows on an image of this size."""
    return output_sides(size, kernel, stride, (*padding, *padding), dilation)
