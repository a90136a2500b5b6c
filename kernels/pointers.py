"""The last check before a tensor's address goes to a GPU kernel."""

from torch import Tensor


def checked_pointer(tensor: Tensor) -> int:
    """Its address. A ZeroTensor has none, and neither has a tensor whose storage was freed."""
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    # Asking the storage for its own address would take three times as long.
    if address <= tensor.storage_offset() * tensor.itemsize and tensor.numel():
        raise ValueError(
            f"a kernel was given a tensor of shape {list(tensor.shape)} without memory"
        )
    return address
