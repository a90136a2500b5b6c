"""The memory format in which torch would have returned each tensor of a run.

The caller may depend on it: `view` fails on channels_last where it works on contiguous memory.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

# Whether a result is channels_last: always, never, or if all the named tensors are.
type LayoutRule = bool | tuple[str, ...]


def element_wise(input: str) -> str:
    """The name of an input's format as element-wise functions see it: they ignore a lone batch."""
    return f"{input}, element-wise"


def looks_channels_last(images: Tensor) -> bool:
    """Whether torch's layers answer these strides with channels_last. One is asked, on a corner."""
    corner = F.max_pool2d(images[:2, :2, :2, :2], 1)
    _, channels, rows, columns = corner.shape
    return corner.stride() != (channels * rows * columns, rows * columns, columns, 1)


def channels_last_results(
    rules: Mapping[str, LayoutRule], inputs: Mapping[str, Tensor]
) -> dict[str, bool]:
    """Return by name whether each input is channels_last, and whether each result would be."""
    results = {}
    for name, tensor in inputs.items():
        results[name] = looks_channels_last(tensor)
        is_dense = tensor.is_contiguous(memory_format=torch.channels_last)
        results[element_wise(name)] = results[name] or (is_dense and not tensor.is_contiguous())
    for name, rule in rules.items():
        results[name] = rule if isinstance(rule, bool) else all(map(results.get, rule))
    return results
