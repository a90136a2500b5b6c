"""The Triton and CUDA kernels, for CUDA tensors, and for CPU tensors in Triton's interpreter."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from facedet_fast.ops.arrays import Array
from facedet_fast.ops.geometry import by_group


def kernels_for(op: str, array: Array, backend: str | None) -> Any:
    if backend == "reference":
        raise ValueError(f'{op} has no backend="reference": see facedet_fast.reference')
    if op == "soft_nms":
        raise ValueError("soft_nms runs only on the CPU: move the boxes there and name no backend")
    if isinstance(array, np.ndarray):
        raise ValueError(f'backend="{backend}" needs tensors, got a NumPy array')
    if backend == "cuda" and op != "nms":
        raise ValueError(f'backend="cuda" has only NMS: use backend="triton" for {op}')
    interpreted = backend == "triton" and os.environ.get("TRITON_INTERPRET") == "1"
    if not (array.is_cuda or (array.is_cpu and interpreted)):
        needs = f'backend="{backend}" needs CUDA' if backend else f"{op} needs CPU or CUDA"
        raise ValueError(f"{needs} tensors, got one on {array.device}")
    return (
        import_module("facedet_fast.kernels.nms_cuda") if backend == "cuda" else _triton_kernels()
    )


def check_triton() -> None:
    if find_spec("triton") is None:
        raise RuntimeError("the GPU kernels need Triton, which is not installed")


@cache
def _triton_kernels() -> SimpleNamespace:
    check_triton()
    from facedet_fast.kernels import columns, conv, conv_grad, iou, nms, pool

    def grouped(weight: Array, input: Array) -> Array:
        return weight if weight.ndim == 5 else by_group(weight, input.shape[1] // weight.shape[1])

    def conv2d(out: Array, input: Array, weight: Array, *rest: Any) -> None:
        *options, algorithm = rest
        conv.conv2d(out, input, grouped(weight, input), *options, precise=algorithm == "precise")

    def conv2d_weight_grad(out: Array, input: Array, *rest: Any) -> None:
        *arguments, _algorithm = rest
        conv_grad.conv2d_weight_grad(grouped(out, input), input, *arguments)

    return SimpleNamespace(
        padded_nms=nms.padded_nms,
        box_iou=iou.box_iou,
        match_boxes=iou.match_boxes,
        conv2d=conv2d,
        conv2d_weight_grad=conv2d_weight_grad,
        im2col=columns.im2col,
        col2im=columns.col2im,
        pool2d=pool.pool2d,
    )
