"""Launches the CUDA C++ NMS in the optional module `facedet_fast._cuda`."""

import functools
import importlib
from types import ModuleType

import torch
from torch import Tensor

from facedet_fast.kernels.pointers import checked_pointer


@functools.cache
def _module() -> ModuleType:
    try:
        return importlib.import_module("facedet_fast._cuda")
    except ModuleNotFoundError as error:
        raise RuntimeError(
            "backend 'cuda' needs facedet_fast._cuda, which was not built: "
            "reinstall with nvcc on PATH, or use backend='triton'"
        ) from error


def _current_stream(tensor: Tensor) -> int:
    # As Triton does: the public call builds a Stream object, which is slow beside a small NMS.
    try:
        return torch._C._cuda_getCurrentRawStream(tensor.get_device())
    except (AttributeError, TypeError):
        return torch.cuda.current_stream(tensor.device).cuda_stream


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
) -> tuple[Tensor, Tensor]:
    """As `facedet_fast.kernels.nms.padded_nms`."""
    module = _module()
    images, size = scores.shape
    indices = scores.new_empty((images, max_output), dtype=torch.int64)
    counts = indices.new_empty(images)
    needed = module.workspace_bytes(images, size)
    workspace = scores.new_empty(needed, dtype=torch.uint8) if needed else None
    with torch.cuda.device_of(boxes):
        module.padded_nms(
            checked_pointer(boxes),
            boxes.dtype == torch.float64,
            checked_pointer(scores),
            scores.dtype == torch.float64,
            0 if idxs is None else checked_pointer(idxs),
            images,
            size,
            iou_threshold,
            score_threshold,
            max_output,
            checked_pointer(indices),
            checked_pointer(counts),
            0 if workspace is None else checked_pointer(workspace),
            _current_stream(boxes),
        )
    return indices, counts
