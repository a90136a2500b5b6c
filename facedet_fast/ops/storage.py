"""Whether a tensor's memory holds its values, so that a kernel may read through its pointer.

Shape and strides do not say so. A ZeroTensor, which autograd makes, has no memory. A sparse tensor
or a functorch wrapper has none of its own. A storage can be freed or shrunk under its tensors, and
a negative view holds the opposite of its values.
"""

import sys

from facedet_fast._core import readable_buffers
from facedet_fast.ops.arrays import Array


def is_readable(*tensors: Array | None) -> bool:
    """Whether a kernel may read each of these as it is."""
    return readable_buffers(sys.modules["torch"], tensors) is not None


def address_range(tensor: Array) -> tuple[int, int]:
    """The address of the first element, and the end of the last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    sides = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in sides)
    return start, start + (last + 1) * tensor.itemsize


def overruns_storage(tensor: Array) -> bool:
    """Whether the tensor has memory of its own, and reaches past its end."""
    try:
        storage = tensor.untyped_storage()
        return address_range(tensor)[1] > storage.data_ptr() + storage.nbytes()
    except RuntimeError:  # a wrapper or a ZeroTensor
        return False


def share_memory(first: Array, second: Array) -> bool:
    """Whether two readable tensors may overlap. Two storages can wrap the same memory."""
    first_start, first_end = address_range(first)
    second_start, second_end = address_range(second)
    return first_start < second_end and second_start < first_end
