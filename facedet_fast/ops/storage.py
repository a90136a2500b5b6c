"""Whether a tensor's memory holds its values, so that a kernel may read through its pointer.

Shape and strides do not say so. A ZeroTensor, which autograd makes, has no memory. A sparse tensor
or a functorch wrapper has none of its own. A storage can be freed or shrunk under its tensors, and
a negative view holds the opposite of its values.
"""

from facedet_fast.ops.arrays import Array


def address_range(tensor: Array) -> tuple[int, int]:
    """The address of the first element, and the end of the last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = 0
    for size, stride in zip(tensor.shape, tensor.stride()):  # noqa: B905 (a third of this loop)
        last += (size - 1) * stride
    return start, start + (last + 1) * tensor.itemsize


def overruns_storage(tensor: Array) -> bool:
    """Whether the tensor reaches past the end of its memory.

    Raises:
        RuntimeError: if it has no memory of its own.
    """
    storage = tensor.untyped_storage()
    end = storage.data_ptr() + storage.nbytes()
    if tensor.is_contiguous():  # as `address_range`, without the call: every op pays for this
        return tensor.data_ptr() + tensor.nbytes > end
    return address_range(tensor)[1] > end


def is_readable(tensor: Array) -> bool:
    try:
        return not (overruns_storage(tensor) or tensor.is_neg())
    except RuntimeError:
        return False


def share_memory(first: Array, second: Array) -> bool:
    """Whether two readable tensors may overlap. Two storages can wrap the same memory."""
    first_start, first_end = address_range(first)
    second_start, second_end = address_range(second)
    return first_start < second_end and second_start < first_end
