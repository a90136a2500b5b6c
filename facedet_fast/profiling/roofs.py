"""The limits of a roofline, as measured here: arithmetic at its peak, and bandwidth."""

from dataclasses import dataclass
from functools import partial

import torch

from facedet_fast.ops.runtime import get_num_threads
from facedet_fast.profiling.multiply_adds import multiply_add
from facedet_fast.profiling.timing import CPU, fastest, fastest_when_warm

# Read and written together. The first is about what a layer's features take, and stays in a cache.
_CACHE_BYTES_A_THREAD, _MEMORY_BYTES = 2 << 20, 512 << 20
_GPU_MATRIX_SIDE = 8192


@dataclass(frozen=True)
class Roofs:
    flops: dict[str, float]  # a second, by precision; a multiply-add is two, in int8 too
    bandwidth: dict[str, float]  # bytes a second, of "memory", and on the CPU of "cache"


def measure_roofs(precision: str, device: torch.device, min_seconds: float) -> Roofs:
    """Measure the peaks of float32 and of `precision`, with the threads that the kernels use."""
    sizes = {"memory": _MEMORY_BYTES}
    if device == CPU:
        sizes["cache"] = _CACHE_BYTES_A_THREAD * get_num_threads()
    peak = _cpu_peak if device == CPU else partial(_gpu_peak, device=device)
    return Roofs(
        {name: peak(name, min_seconds) for name in dict.fromkeys([precision, "float32"])},
        {name: _bandwidth(size, min_seconds, device) for name, size in sizes.items()},
    )


def _cpu_peak(precision: str, min_seconds: float) -> float:
    loop = partial(multiply_add, precision, get_num_threads())
    return 2 * loop() / fastest(loop, min_seconds)


def _gpu_peak(precision: str, min_seconds: float, device: torch.device) -> float:
    side = _GPU_MATRIX_SIDE
    square = torch.randn(side, side, dtype=getattr(torch, precision), device=device)
    return 2 * side**3 / fastest_when_warm(lambda: square @ square, min_seconds, device)


def _bandwidth(size: int, min_seconds: float, device: torch.device) -> float:
    source, target = torch.ones(2, size // 8, device=device)
    return size / fastest_when_warm(lambda: target.copy_(source), min_seconds, device)
