"""Numba, for the loops in which each step depends on the one before."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def compiled(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """As `numba.njit` with a cache on disk, but numba's slow import waits for the first call."""

    @cache
    def load() -> Any:
        from numba import njit

        try:
            return njit(cache=True)(function)
        except RuntimeError:  # nowhere to keep the cache, as in a read-only container
            return njit(function)

    return wraps(function)(lambda *arguments: load()(*arguments))
