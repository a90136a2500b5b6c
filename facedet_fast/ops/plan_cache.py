"""Keeps checked plans by the shapes and options of a call.

Checking and planning a small convolution takes longer than computing it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from facedet_fast.ops.arrays import Array

_PLANS: dict[tuple[Any, ...], Any] = {}
_MAX_PLANS = 4096
# Equal options of these types mean the same. 1.0 equals 1 too, but is no integer.
_KEY_TYPES = frozenset({int, str, type(None), np.int64, np.int32})


def cached_plan[PlanT](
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
    for option in options:
        if type(option) in _KEY_TYPES:
            continue
        if type(option) is not tuple:
            return None
        for part in option:
            if type(part) not in _KEY_TYPES:
                return None
    key: tuple[Any, ...] = make_plan, options
    try:
        if isinstance(arrays[0], np.ndarray):
            for a in arrays:
                key += (None,) if a is None else (type(a), a.shape, a.strides, a.dtype)
        else:
            for a in arrays:
                key += (None,) if a is None else (a.shape, a.stride(), a.dtype, a.device)
    except AttributeError:  # not all of one kind: the plan will say so
        return None
    return key
