"""Launches the CUDA C++ NMS in the optional module `facedet_fast._cuda`."""

import functools
import importlib
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from facedet_fast.kernels import tuned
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


@functools.cache
def _is_usable(device: int) -> bool:
    with torch.cuda.device(device):
        return find_spec("facedet_fast._cuda") is not None and _module().is_usable()


def is_preferred(scores: Tensor) -> bool:
    """Whether this backend can run on the scores' GPU, and is the faster for so many."""
    return tuned.nms_backend(scores.shape[-1]) == "cuda" and _is_usable(scores.get_device())


def _start(
    inputs: tuple[Tensor, Tensor, Tensor | None],
    images: int,
    options: tuple[float, float | None, int],
    indices: int,
    counts: int,
) -> None:
    """Queues the work on the current stream of the inputs' device."""
    boxes, scores, idxs = inputs
    if boxes.is_cuda and boxes.get_device() != torch.cuda.current_device():
        with torch.cuda.device_of(boxes):
            return _start(inputs, images, options, indices, counts)
    module, size = _module(), scores.shape[-1]
    needed = module.workspace_bytes(images, size)
    workspace = scores.new_empty(needed, dtype=torch.uint8) if needed else None
    module.padded_nms(
        checked_pointer(boxes),
        boxes.dtype == torch.float64,
        checked_pointer(scores),
        scores.dtype == torch.float64,
        0 if idxs is None else checked_pointer(idxs),
        images,
        size,
        *options,
        indices,
        counts,
        0 if workspace is None else workspace.data_ptr(),
        _current_stream(boxes),
    )


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
) -> tuple[Tensor, Tensor]:
    """As `facedet_fast.kernels.nms.padded_nms`."""
    images, options = len(scores), (iou_threshold, score_threshold, max_output)
    indices = scores.new_empty((images, max_output), dtype=torch.int64)
    counts = indices.new_empty(images)
    _start((boxes, scores, idxs), images, options, indices.data_ptr(), counts.data_ptr())
    return indices, counts


def nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
) -> Tensor:
    """The kept indices of one image. Each call to torch costs as much as a small kernel."""
    memory = scores.new_empty(max_output + 1, dtype=torch.int64)  # the count comes last
    indices = memory.data_ptr()
    count = indices + max_output * memory.itemsize
    _start((boxes, scores, idxs), 1, (iou_threshold, score_threshold, max_output), indices, count)
    return memory.resize_(_module().read_count(count, _current_stream(boxes)))
