"""The Triton and CUDA kernels, for CUDA tensors, and for CPU tensors in Triton's interpreter."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from facedet_fast.ops.arrays import Array


def check_gpu_call(op: str, array: Array, backend: str | None, offered: tuple[str, ...]) -> None:
    if not offered:
        raise ValueError(f"{op} runs only on the CPU: move the boxes there and name no backend")
    if isinstance(array, np.ndarray):
        raise ValueError(f'backend="{backend}" needs tensors, got a NumPy array')
    if backend == "cuda" and backend not in offered:
        raise ValueError(f'backend="cuda" has only NMS: use backend="triton" for {op}')
    interpreted = backend == "triton" and os.environ.get("TRITON_INTERPRET") == "1"
    if not (array.is_cuda or (array.is_cpu and interpreted)):
        needs = f'backend="{backend}" needs CUDA' if backend else f"{op} needs CPU or CUDA"
        raise ValueError(f"{needs} tensors, got one on {array.device}")


def check_triton() -> None:
    if find_spec("triton") is None:
        raise RuntimeError("the GPU kernels need Triton, which is not installed")


@cache
def kernel_module(name: str, backend: str = "triton") -> ModuleType:
    """A file of `kernels/`. They import torch and Triton, so each is loaded on first use."""
    if backend == "cuda":
        return import_module(f"facedet_fast.kernels.{name}_cuda")
    check_triton()
    return import_module(f"facedet_fast.kernels.{name}")
