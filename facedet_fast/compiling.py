"""Numba, for the loops in which each step depends on the one before."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

_Result = TypeVar("_Result")
# Loading numba and its cache takes 0.3 s, which only long loops win back.
MIN_COMPILED_LENGTH = 20_000


def cached_njit(**options: Any) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """As `numba.njit`, with a cache on disk if there is anywhere to keep one."""

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        from numba import njit

        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # as in a read-only container
            return njit(**options)(function)

    return decorate


def compiled(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """As `cached_njit`, but left to Python while the first array is short."""
    load = cache(lambda: cached_njit()(function))

    @wraps(function)
    def run(*arrays: Any) -> _Result:
        return (load() if len(arrays[0]) >= MIN_COMPILED_LENGTH else function)(*arrays)

    return run
