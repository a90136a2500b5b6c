"""The devices that a network can run on."""

import torch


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
