"""The devices that a network can run on, and that its results go to."""

from collections.abc import Sequence

import numpy as np
import torch

from facedet_fast.detections import Detections


def checked_device(name: str | torch.device) -> torch.device:
    """Return the CPU or a CUDA device that exists."""
    if str(name).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", got {str(name)!r}')
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise ValueError(f"device is {str(name)!r}: {error}") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        which = f"only {found}" if found else "no"
        raise ValueError(f"device is {str(name)!r}, but torch finds {which} CUDA device")
    return device


def as_tensors(found: Sequence[Detections], device: torch.device) -> list[Detections]:
    """Return one model's float32 faces as tensors. All go in one copy, which nothing waits for."""
    fields = zip(*[vars(faces).values() for faces in found], strict=True)
    joined = [np.concatenate(arrays) for arrays in fields if arrays[0] is not None]
    flat = torch.from_numpy(np.concatenate(joined, axis=None))
    moved = flat.to(device, non_blocking=device.type == "cuda")
    parts = moved.split_with_sizes([array.size for array in joined])
    tensors = [part.view(array.shape) for part, array in zip(parts, joined, strict=True)]
    if len(found) == 1:
        return [Detections(*tensors)]
    counts = [len(faces) for faces in found]
    return list(map(Detections, *[tensor.split_with_sizes(counts) for tensor in tensors]))
