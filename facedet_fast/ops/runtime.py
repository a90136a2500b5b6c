"""The CPU kernels' threads and instruction set."""

import operator
import os
import sys
from typing import Any

from facedet_fast import _core
from facedet_fast.ops.cpu_quota import quota_cores

_MAX_THREADS = 1024


def _requested_threads() -> int | None:
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() and int(outermost) > 0 else None


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


# torch does not know of a container's quota, so it caps torch's number too.
_thread_cap = _MAX_THREADS if _requested_threads() else quota_cores() or _MAX_THREADS
_threads_without_torch = min(_requested_threads() or _visible_cores(), _thread_cap)
_chosen_threads = 0


def get_num_threads() -> int:
    """The most threads that a CPU kernel uses. A small job, or one on busy cores, uses fewer.

    Returns:
        What `set_num_threads` was given. Until then, torch's number if torch is imported, and
        otherwise `OMP_NUM_THREADS` or the cores available. Unless that variable is set, a
        container's CPU quota caps both.

    Example:
        >>> get_num_threads() >= 1
        True
    """
    if _chosen_threads:
        return _chosen_threads
    torch: Any = sys.modules.get("torch")
    # Another thread may be halfway through importing it.
    if not hasattr(torch, "get_num_threads"):
        return _threads_without_torch
    threads = torch.get_num_threads()
    return threads if threads < _thread_cap else _thread_cap  # `min` would show in a small call


def set_num_threads(n: int | None) -> None:
    """Set the CPU kernels' threads for the whole process. torch's own are left as they are.

    Args:
        n: from 1 to 1024, or None for the default that `get_num_threads` describes.

    Raises:
        ValueError: if `n` is out of that range.

    Example:
        >>> set_num_threads(1)
        >>> get_num_threads()
        1
        >>> set_num_threads(None)
    """
    global _chosen_threads
    if n is not None and not 1 <= operator.index(n) <= _MAX_THREADS:
        raise ValueError(f"n must be from 1 to {_MAX_THREADS} threads, got {n}")
    _chosen_threads = int(n or 0)


def instruction_sets() -> list[str]:
    """The builds of the CPU kernels that this processor can run.

    Returns:
        Some of "avx512", "avx2" and "baseline", best first.

    Example:
        >>> instruction_sets()[-1]
        'baseline'
    """
    return _core.instruction_sets()


def get_instruction_set() -> str:
    """The instruction set that the CPU kernels use.

    Returns:
        One of `instruction_sets()`: the best, unless another was asked for.

    Example:
        >>> get_instruction_set() in instruction_sets()
        True
    """
    return _core.active_instruction_set()


def set_instruction_set(name: str) -> None:
    """Choose the CPU kernels for the whole process, as the variable FACEDET_FAST_ISA does.

    Args:
        name: one of `instruction_sets()`.

    Raises:
        ValueError: if this processor cannot run it.

    Example:
        >>> before = get_instruction_set()
        >>> set_instruction_set("baseline")
        >>> set_instruction_set(before)
    """
    if name not in instruction_sets():
        raise ValueError(f"this CPU runs the instruction sets {instruction_sets()}, got {name!r}")
    _core.activate(name)


if _requested := os.environ.get("FACEDET_FAST_ISA"):
    set_instruction_set(_requested.lower())
