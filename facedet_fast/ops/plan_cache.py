"""Keeps checked plans by the shapes and options of a call.

Checking and planning a small convolution takes longer than computing it.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from facedet_fast.ops.arrays import Array

PlanT = TypeVar("PlanT")

_PLANS: dict[tuple[Any, ...], Any] = {}
_MAX_PLANS = 4096
# Equal options of these types mean the same. 1.0 equals 1 too, but is no integer.
_KEY_TYPES = frozenset({int, str, type(None), np.int64, np.int32})


def cached_plan(
    make_plan: Callable[..., PlanT], arrays: Sequence[Array], options: tuple[Any, ...]
) -> PlanT:
    """`make_plan(*arrays, *options)`, which must not depend on the values in the arrays."""
    key = _key(make_plan, arrays, options)
    if key is None:
        return make_plan(*arrays, *options)
    plan = _PLANS.get(key)
    if plan is None:
        if len(_PLANS) >= _MAX_PLANS:
            _PLANS.clear()
        plan = _PLANS[key] = make_plan(*arrays, *options)
    return plan


def _key(
    make_plan: Callable[..., Any], arrays: Sequence[Array], options: tuple[Any, ...]
) -> tuple[Any, ...] | None:
    key: list[Any] = [make_plan]
    for option in options:
        kind = type(option)
        if kind is tuple or kind is list:
            for part in option:
                if type(part) not in _KEY_TYPES:
                    return None
            option = tuple(option)
        elif kind not in _KEY_TYPES:
            return None
        key.append(option)
    try:
        for array in arrays:
            if array is None:
                key.append(None)
            elif isinstance(array, np.ndarray):
                key.append((type(array), array.shape, array.strides, array.dtype))
            else:
                key.append((array.shape, array.stride(), array.dtype, array.device))
    except (AttributeError, RuntimeError):  # no array, or a nested tensor: the plan will say
        return None
    return tuple(key)
