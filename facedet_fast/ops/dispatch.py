"""Runs a checked call: straight on its kernel, or through `library` when torch has to see it."""

from collections.abc import Callable
from typing import Any

from facedet_fast.ops.arrays import Array, without_subclass
from facedet_fast.ops.compute import Plan
from facedet_fast.ops.observers import can_skip_torch, is_plain, needs_gradient
from facedet_fast.ops.plan_cache import cached_plan

Arrays = tuple[Array, ...]


def call(compute: Callable[..., Any], arrays: Arrays, *options: Any) -> Any:
    """`compute(*arrays, *options)`, which is registered with torch under the same name."""
    if can_skip_torch(arrays):
        return compute(*arrays, *options)
    return _registered(compute.__name__)(arrays, *options)


def call_planned(make_plan: Callable[..., Plan], arrays: Arrays, options: tuple[Any, ...]) -> Array:
    """Check and plan a call by `make_plan(*arrays, *options)`, once for each shape, and run it.

    The first array may lack its batch dimension.
    """
    plain = is_plain(arrays)
    plan = cached_plan(make_plan, arrays, options) if plain else make_plan(*arrays, *options)
    unbatched = arrays[0].ndim < plan.rank
    if unbatched:
        arrays = without_subclass(arrays[0])[None], *arrays[1:]
    if plan.backend == "reference" or (plain and not needs_gradient(arrays)):
        result = plan.run(*arrays)
    elif plain:
        result = _registered(plan.op).with_gradient(plan.run, arrays, plan.options)
    else:
        result = _registered(plan.op).dispatched(arrays, plan.options)
    return result[0] if unbatched else result


def _registered(name: str) -> Any:
    import facedet_fast.ops.library as library  # it imports torch

    return library.OPS[name]
