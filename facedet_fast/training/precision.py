"""The type in which training multiplies."""

import torch


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16, or float32 where bfloat16 would be emulated, and slower."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        is_native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if is_native else torch.float32
