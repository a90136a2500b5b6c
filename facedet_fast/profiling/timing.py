"""The one way in which the profile times a piece of work."""

import math
import time
from collections.abc import Callable

import torch

Work = Callable[[], object]

CPU = torch.device("cpu")


def fastest(work: Work, min_seconds: float, device: torch.device = CPU) -> float:
    """Repeat `work` for at least `min_seconds`, and return the seconds of its fastest run."""
    best, deadline = math.inf, time.perf_counter() + min_seconds
    wait_for(device)
    while True:
        start = time.perf_counter()
        work()
        wait_for(device)
        end = time.perf_counter()
        best = min(best, end - start)
        if end >= deadline:
            return best


def fastest_when_warm(work: Work, min_seconds: float, device: torch.device = CPU) -> float:
    """As `fastest`, after a run to plan and compile, and on a GPU another to capture graphs."""
    work()
    if device != CPU:
        work()
    return fastest(work, min_seconds, device)


def wait_for(device: torch.device) -> None:
    if device != CPU:
        torch.cuda.synchronize(device)
