"""The devices that a network can run on, and that its results go to."""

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


def as_tensors(faces: Detections, device: torch.device) -> Detections:
    """Return float32 arrays as tensors. All go in one copy, which the host does not wait for."""
    arrays = [array for array in vars(faces).values() if array is not None]
    flat = torch.from_numpy(np.concatenate(arrays, axis=None))
    moved = flat.to(device, non_blocking=device.type == "cuda")
    parts = moved.split_with_sizes([array.size for array in arrays])
    return Detections(*[part.view(array.shape) for part, array in zip(parts, arrays, strict=True)])
