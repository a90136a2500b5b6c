"""The memory format in which torch would have returned each tensor of a run.

The caller may depend on it: `view` fails on channels_last where it works on contiguous memory.
"""

from collections.abc import Mapping
from typing import TypeAlias

import torch.nn.functional as F
from torch import Tensor

# Whether a result is channels_last: always, never, or if all the named tensors are.
LayoutRule: TypeAlias = bool | tuple[str, ...]


def looks_channels_last(images: Tensor) -> bool:
    """Whether torch answers these strides with channels_last. It is asked, on a corner of them."""
    corner = F.max_pool2d(images[:2, :2, :2, :2], 1)
    _, channels, rows, columns = corner.shape
    return corner.stride() != (channels * rows * columns, rows * columns, columns, 1)


def channels_last_results(
    rules: Mapping[str, LayoutRule], inputs: Mapping[str, Tensor]
) -> dict[str, bool]:
    """Return by name whether each input is channels_last, and whether each result would be."""
    results = {name: looks_channels_last(tensor) for name, tensor in inputs.items()}
    for name, rule in rules.items():
        is_fixed = isinstance(rule, bool)
        results[name] = rule if is_fixed else all(results.get(source) for source in rule)
    return results
