"""What `torch.vmap` does with an op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def vmap_rule(
    op: Callable[..., Any], batched: int, info: Any, in_dims: Sequence[Any], *arguments: Any
) -> tuple[Any, Any]:
    """One call where only the op's `batched` leading tensors are mapped, and otherwise a loop."""
    mapped = {
        position: arguments[position].movedim(dim, 0)
        for position, dim in enumerate(in_dims)
        if isinstance(dim, int)
    }
    if max(mapped) < batched:
        results = _folded(op, arguments, mapped, batched, info.batch_size)
    else:
        results = _looped(op, arguments, mapped, info.batch_size)
    return (results[0], 0) if len(results) == 1 else (tuple(results), (0,) * len(results))


def _folded(
    op: Callable[..., Any],
    arguments: Sequence[Any],
    mapped: dict[int, Tensor],
    batched: int,
    size: int,
) -> list[Tensor]:
    folded = list(arguments)
    for position, tensor in enumerate(arguments[:batched]):
        if tensor is not None:
            stacked = mapped[position] if position in mapped else tensor.expand(size, *tensor.shape)
            folded[position], sizes = stacked.flatten(0, 1), stacked.shape[:2]
    return [result.unflatten(0, sizes) for result in _as_tuple(op(*folded))]


def _looped(
    op: Callable[..., Any], arguments: Sequence[Any], mapped: dict[int, Tensor], size: int
) -> list[Tensor]:
    calls = []
    for index in range(size):
        sample = list(arguments)
        for position, tensor in mapped.items():
            sample[position] = tensor[index]
        calls.append(_as_tuple(op(*sample)))
    return [torch.stack(results) for results in zip(*calls, strict=True)]


def _as_tuple(results: Any) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)
