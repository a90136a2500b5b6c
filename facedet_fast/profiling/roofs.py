"""The limits of a roofline, as measured here: arithmetic at its peak, and bandwidth.

A layer is short enough to run undisturbed on a busy machine, and these loops are not. So on the CPU
they are timed by each thread's own clock, which stops while another process has the core.
"""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from facedet_fast.ops.runtime import get_num_threads
from facedet_fast.profiling.layer_costs import LayerCost
from facedet_fast.profiling.multiply_adds import multiply_add
from facedet_fast.profiling.timing import CPU, fastest_when_warm

# Read and written together. The first is about what a layer's features take, and stays in a cache.
_CACHE_BYTES_A_THREAD, _MEMORY_BYTES = 2 << 20, 512 << 20
_GPU_MATRIX_SIDE = 8192


@dataclass(frozen=True)
class Roofs:
    flops: dict[str, float]  # a second, by precision; a multiply-add is two, in int8 too
    bandwidth: dict[str, float]  # bytes a second, of "memory", and on the CPU of "cache"


def measure_roofs(
    precision: str, layers: Sequence[LayerCost], device: torch.device, min_seconds: float
) -> Roofs:
    """Measure the peaks of float32 and of `precision`, with the threads that the kernels use.

    `layers` were timed in `precision`. The machine can do what they did, so no peak is below that,
    even if the clock speed has fallen since.
    """
    precisions = dict.fromkeys([precision, "float32"])
    if device == CPU:
        threads = min(get_num_threads(), os.cpu_count() or 1)
        flops = {name: _cpu_peak(name, threads, min_seconds) for name in precisions}
        sizes = {"memory": _MEMORY_BYTES // threads, "cache": _CACHE_BYTES_A_THREAD}
        bandwidth = {name: _cpu_bandwidth(sizes[name], threads, min_seconds) for name in sizes}
    else:
        flops = {name: _gpu_peak(name, device, min_seconds) for name in precisions}
        bandwidth = {"memory": _gpu_bandwidth(device, min_seconds)}
    reached = (layer.needed_flops / layer.seconds for layer in layers if layer.seconds)
    flops[precision] = max([flops[precision], *reached])
    return Roofs(flops, bandwidth)


def _cpu_peak(precision: str, threads: int, min_seconds: float) -> float:
    return 2 * _total_rate([partial(multiply_add, precision, 1)] * threads, min_seconds)


def _cpu_bandwidth(bytes_a_thread: int, threads: int, min_seconds: float) -> float:
    def copy(source: np.ndarray, target: np.ndarray) -> int:
        np.copyto(target, source)
        return source.nbytes + target.nbytes

    pairs = np.ones((threads, 2, bytes_a_thread // 2), np.uint8)
    return _total_rate([partial(copy, *pair) for pair in pairs], min_seconds)


def _total_rate(jobs: Sequence[Callable[[], int]], min_seconds: float) -> float:
    """Repeat each job on a thread of its own. Add up what they return for a second of CPU time."""

    def rate(job: Callable[[], int]) -> float:
        done, seconds, start = 0, 0.0, time.thread_time()
        while seconds <= min_seconds:
            done += job()
            seconds = time.thread_time() - start
        return done / seconds

    jobs[0]()  # may compile
    with ThreadPoolExecutor(len(jobs)) as pool:
        return sum(pool.map(rate, jobs))


def _gpu_peak(precision: str, device: torch.device, min_seconds: float) -> float:
    side = _GPU_MATRIX_SIDE
    square = torch.randn(side, side, dtype=getattr(torch, precision), device=device)
    return 2 * side**3 / fastest_when_warm(lambda: square @ square, min_seconds, device)


def _gpu_bandwidth(device: torch.device, min_seconds: float) -> float:
    source, target = torch.ones(2, _MEMORY_BYTES // 2, dtype=torch.uint8, device=device)
    return _MEMORY_BYTES / fastest_when_warm(lambda: target.copy_(source), min_seconds, device)
