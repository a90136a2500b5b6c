"""Numba, for the loops in which each step depends on the one before."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

# Loading numba and its cache takes 0.3 s, which only long loops win back.
MIN_COMPILED_LENGTH = 20_000


def cached_njit[Result](**options: Any) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """As `numba.njit`, with a cache on disk if there is anywhere to keep one."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        from numba import njit

        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # as in a read-only container
            return njit(**options)(function)

    return decorate


def compiled[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """As `cached_njit`, but left to Python while the first array is short."""
    load = cache(lambda: cached_njit()(function))

    @wraps(function)
    def run(*arrays: Any) -> Result:
        return (load() if len(arrays[0]) >= MIN_COMPILED_LENGTH else function)(*arrays)

    return run
