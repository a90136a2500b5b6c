"""The CPU kernels' threads and instruction set."""

import operator
import os
import sys
from typing import Any

from facedet_fast import _core


def _threads_without_torch() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


_default_threads = _threads_without_torch()
_chosen_threads = 0


def get_num_threads() -> int:
    """The most threads that a CPU kernel uses: torch's number, until `set_num_threads`."""
    if _chosen_threads:
        return _chosen_threads
    torch: Any = sys.modules.get("torch")
    # Another thread may be halfway through importing it.
    return torch.get_num_threads() if hasattr(torch, "get_num_threads") else _default_threads


def set_num_threads(n: int | None) -> None:
    """Set the CPU kernels' threads for the whole process. `None` follows torch again."""
    global _chosen_threads
    if n is not None and not 1 <= operator.index(n) <= 1024:
        raise ValueError(f"n must be from 1 to 1024 threads, got {n}")
    _chosen_threads = int(n or 0)


def instruction_sets() -> list[str]:
    """Those of "avx512", "avx2" and "baseline" that this CPU runs, best first."""
    return _core.instruction_sets()


def get_instruction_set() -> str:
    """The instruction set that the CPU kernels use."""
    return _core.active_instruction_set()


def set_instruction_set(name: str) -> None:
    """Use one of `instruction_sets()`, as the environment variable FACEDET_FAST_ISA does."""
    if name not in instruction_sets():
        raise ValueError(f"this CPU runs the instruction sets {instruction_sets()}, got {name!r}")
    _core.activate(name)


if _requested := os.environ.get("FACEDET_FAST_ISA"):
    set_instruction_set(_requested.lower())
