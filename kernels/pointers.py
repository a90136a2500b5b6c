"""The last check before a tensor's address goes to a GPU kernel."""

from torch import Tensor


def checked_pointer(tensor: Tensor) -> int:
    """Its address. A ZeroTensor has none, and neither has a tensor whose storage was freed."""
    try:
        has_memory = tensor.untyped_storage().data_ptr() != 0
    except RuntimeError:
        has_memory = False
    if not has_memory and tensor.numel():
        raise ValueError(
            f"a kernel was given a tensor of shape {list(tensor.shape)} without memory"
        )
    return tensor.data_ptr()
