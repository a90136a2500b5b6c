"""One way to launch a Triton kernel: on the tensors' device, and cheaply when repeated."""

import struct
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.pointers import checked_pointer

INTERPRETED: bool = triton.knobs.runtime.interpret

# The interpreter keeps the running program's state in globals.
_interpreter_lock = threading.Lock()


class _Redirection(threading.local):
    recording: Any = None  # takes this thread's launches, while `graph.record` runs


redirection = _Redirection()


class AnySize(int):
    """An argument that the kernel is not compiled for.

    Triton otherwise compiles again whenever an integer becomes 1 or a multiple of 16, or stops
    being one, and its `do_not_specialize` cannot be chosen by the launch.
    """


def _map_sizes(value: Any, change: Callable[[int], int]) -> Any:
    if isinstance(value, tuple):
        return tuple(_map_sizes(part, change) for part in value)
    return change(value) if isinstance(value, AnySize) else value


class Launch:
    """A kernel with everything bound but its leading tensor arguments.

    Triton inspects every argument on every launch, which takes longer than a small kernel runs.
    A `Launch` that is kept and called again goes straight to the compiled kernel.
    """

    def __init__(self, kernel: Any, programs: int = 0, **named: Any) -> None:
        """`named` holds the kernel's other arguments, and Triton's options such as `num_warps`."""
        self.kernel = kernel
        self.programs = programs
        given = tuple(named.pop(name) for name in kernel.arg_names if name in named)
        self.arguments = _map_sizes(given, int)
        # As wide as the size, but neither 1 nor a multiple of 16.
        self._stand_ins = _map_sizes(given, lambda size: size | 3)
        # Stated, as Triton warns that its default will change.
        self.options = {"enable_fp_fusion": True} | named
        self._compiled: dict[tuple, Any] = {}

    def __call__(
        self, first: Tensor, *others: Tensor | None, programs: int = 0, sizes: tuple[int, ...] = ()
    ) -> None:
        """Where counts change with every call, one `Launch` takes `programs` and `sizes` here.

        `sizes` follow the tensors. The kernel must annotate their types and not specialize on them.
        """
        tensors = (first, *others)
        # All that Triton specializes a pointer on.
        pointers = [None if t is None else (t.dtype, checked_pointer(t) % 16 == 0) for t in tensors]
        grid = (programs or self.programs, 1, 1)
        if INTERPRETED:
            self._interpret(grid, tensors, sizes)
            return
        driver = triton.runtime.driver.active
        device = driver.get_current_device()
        if first.is_cuda and first.get_device() != device:
            with torch.cuda.device_of(first):
                self(first, *others, programs=programs, sizes=sizes)
            return
        key = (device, *pointers)
        kernel = self._compiled.get(key)
        if kernel is None:
            kernel = self._compiled[key] = self.compile(*tensors, *sizes)
        if redirection.recording is not None:
            redirection.recording.add(kernel, grid[0], (*tensors, *sizes, *self.arguments))
            return
        # As torch.compile starts its kernels: `kernel[grid]` adds microseconds for Triton's hooks.
        start, stream = kernel.run, driver.get_current_stream(device)  # `run` loads the function
        handles = stream, kernel.function, kernel.packed_metadata
        start(*grid, *handles, None, None, None, *tensors, *sizes, *self.arguments)

    def compile(self, *leading: Tensor | int | None) -> Any:
        """Return Triton's compiled kernel for the current device, without running it."""
        return self.kernel.run(*leading, *self._stand_ins, grid=None, warmup=True, **self.options)

    def _interpret(
        self, grid: tuple[int, ...], tensors: tuple[Tensor | None, ...], sizes: tuple[int, ...]
    ) -> None:
        if any(t is not None and t.dtype == torch.bfloat16 for t in tensors):
            raise RuntimeError("Triton's interpreter computes bfloat16 wrongly: it needs a GPU")
        with _interpreter_lock, np.errstate(all="ignore"):
            self.kernel[grid](*tensors, *sizes, *self.arguments, **self.options)


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)


def power_of_two(value: int, smallest: int, largest: int) -> int:
    """The first power of two that holds `value`, within the bounds."""
    return min(max(1 << (value - 1).bit_length(), smallest), largest)


def float_bits(value: float) -> int:
    """Carries a float64 into a kernel: Triton would round a float argument to float32."""
    return struct.unpack("q", struct.pack("d", value))[0]


@triton.jit
def float_from_bits(bits: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return tl.cast(bits, tl.int64).to(tl.float64, bitcast=True).to(dtype)
